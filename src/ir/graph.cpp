#include "ir/graph.h"

#include <algorithm>
#include <map>

#include "support/error.h"

namespace burnish {
namespace {

constexpr const char* kCheckInputs = "check the inputs against what the model expects";

void remove_dead(Block& block, std::vector<bool>& live) {
  for (const Value result : block.results) live[result.instruction().id] = true;
  for (size_t i = block.instructions.size(); i-- > 0;) {
    Instruction& instruction = *block.instructions[i];
    if (is_any<Parameter, ReadSize, Check>(instruction.op)) live[instruction.id] = true;
    if (!live[instruction.id]) continue;
    for (const Value operand : instruction.operands) live[operand.instruction().id] = true;
    for (const auto& body : instruction.blocks) remove_dead(*body, live);
  }
  std::erase_if(block.instructions,
                [&](const auto& instruction) { return !live[instruction->id]; });
}

// A fact holds throughout its block, so its check must run before anything that relies on it.
void hoist_checks(Block& block) {
  std::map<int, size_t> defined_at;
  std::map<const Instruction*, size_t> rank;
  size_t position = 0;
  for (const auto& instruction : block.instructions) {
    position += 2;
    rank[instruction.get()] = position;
    for (const auto& body : instruction->blocks) hoist_checks(*body);
    if (const auto* read = std::get_if<ReadSize>(&instruction->op)) {
      defined_at[read->symbol.as_atom()->id] = position;
    }
    if (!is_any<Check>(instruction->op)) continue;
    size_t earliest = 0;
    for_each_size(instruction->op, [&](const Size& size) {
      size.for_each_leaf(
          [&](const AtomPtr& atom) { earliest = std::max(earliest, defined_at[atom->id]); });
    });
    rank[instruction.get()] = earliest + 1;
  }
  std::ranges::stable_sort(block.instructions, {},
                           [&](const auto& instruction) { return rank[instruction.get()]; });
}

}  // namespace

std::string Type::str() const { return std::string(name_of(element)) + format_shape(shape); }

std::string describe(const Origin& origin) {
  return origin ? text("node '{}' ({})", origin->name, origin->op_type) : "the graph";
}

void run_check(const Check& check, const Origin& origin, std::span<const int64_t> symbols) {
  if (check.holds.evaluate(symbols) >= 0) return;
  std::string message = check.message;
  for (const Size& size : check.shown) {
    const size_t slot = message.find("{}");
    if (slot != std::string::npos) message.replace(slot, 2, std::to_string(size.evaluate(symbols)));
  }
  throw Error(message, kCheckInputs, describe(origin) + " cannot run");
}

void bind_size(const ReadSize& read, int64_t value, const Origin& origin,
               std::span<int64_t> symbols) {
  const Atom& symbol = *read.symbol.as_atom();
  value = std::max(value, -kUnbounded);
  if (!symbol.range.contains(value)) {
    const bool low = value < symbol.range.min;
    throw Error(text("it was given the size {}, but needs {} {}", value,
                     low ? "at least" : "at most", low ? symbol.range.min : symbol.range.max),
                kCheckInputs, describe(origin) + " cannot run");
  }
  symbols[symbol.id] = value;
}

Error index_error(const Origin& origin) {
  return Error("an index is out of range", "check the values of the inputs that it indexes with",
               describe(origin) + " cannot run");
}

void tidy(Module& module) {
  std::vector<bool> live(module.instruction_count);
  remove_dead(module.body, live);
  hoist_checks(module.body);
}

}  // namespace burnish
