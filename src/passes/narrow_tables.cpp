// An embedding table is a weight like any other: under --fp16 or --bf16 it is kept narrow.
#include <unordered_set>

#include "passes/magnitude.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

constexpr int64_t kSmallestTable = 1 << 20;

// The values that lead to narrow matrix work, and are not themselves results.
std::unordered_set<Value> feeding_narrow_work(const Module& module, DataType narrow) {
  std::vector<const Instruction*> instructions;
  for_each_instruction(
      module.body, [&](const Instruction& instruction) { instructions.push_back(&instruction); });
  std::unordered_set<Value> feeding;
  std::unordered_set<Value> exact;
  for (const Value result : module.body.results) exact.insert(without_views(result));
  for (size_t i = instructions.size(); i-- > 0;) {
    const Value value(instructions[i]);
    const bool is_work = is_matrix_work(value.op());
    const bool steps = value.is(Fn::floor) || value.is(Fn::ceil) || value.is(Fn::round) ||
                       (value.as<Cast>() != nullptr && !is_float(value.element()));
    for (const Value operand : instructions[i]->operands) {
      if (is_work ? operand.element() == narrow : feeding.contains(value) && !steps)
        feeding.insert(operand);
    }
  }
  std::erase_if(feeding, [&](Value value) { return exact.contains(value); });
  return feeding;
}

bool is_large_lookup(Value value) {
  const auto* table = value.as<Gather>() != nullptr ? value.operand(0).as<Constant>() : nullptr;
  return table != nullptr && table->value.type() == DataType::f32 &&
         table->value.count() >= kSmallestTable;
}

}  // namespace

void narrow_tables(Module& module, DataType narrow) {
  bool any = false;
  for_each_instruction(module.body, [&](const Instruction& instruction) {
    any = any || is_large_lookup(Value(&instruction));
  });
  if (!any) return;
  const std::unordered_set<Value> feeding = feeding_narrow_work(module, narrow);
  rewrite(module, [&](Value value, Rewriter& b) -> std::optional<Value> {
    if (!is_large_lookup(value) || !feeding.contains(b.original())) return std::nullopt;
    if (!fits(largest_finite(value.operand(0).as<Constant>()->value), narrow)) return std::nullopt;
    std::vector<Value> operands = value.instruction().operands;
    operands[0] = b.emit(Stored{}, {b.cast(operands[0], narrow)});
    return b.cast(b.emit(value.op(), std::move(operands)), DataType::f32);
  });
}

}  // namespace burnish
