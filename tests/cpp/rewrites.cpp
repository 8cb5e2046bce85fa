#include "rewrites.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_map>

#include "ir/text.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "reference/evaluate.h"
#include "support/format.h"

namespace burnish {
namespace {

enum class Extent : uint8_t { least, opt, largest };

std::vector<Tensor> run(const Module& module, Extent extent) {
  std::vector<int64_t> symbols(module.symbol_count);
  std::vector<Tensor> inputs;
  std::minstd_rand random;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    for (const Size& size : module.inputs[i].shape) {
      const Atom* const symbol = size.as_atom();
      if (symbol == nullptr) continue;
      const int64_t bound = extent == Extent::least ? symbol->range.min : symbol->range.max;
      symbols[symbol->id] = extent == Extent::opt ? symbol->opt : bound;
    }
    const DataType type = module.body.parameters[i].element();
    Tensor& input = inputs.emplace_back(type, evaluate(module.inputs[i].shape, symbols));
    for (int64_t k = 0; k < input.count(); ++k) {
      const double unit = static_cast<double>(random()) / std::minstd_rand::max();
      input.set(k, make_scalar(type, is_float(type) ? (2 * unit) - 1 : std::round(unit)));
    }
  }
  return reference::run(module, inputs, symbols);
}

void expect_close(const Tensor& got, const Tensor& want, double tolerance) {
  ASSERT_EQ(got.dims(), want.dims());
  ASSERT_EQ(got.type(), want.type());
  double error = 0;
  double norm = 0;
  for (int64_t i = 0; i < want.count(); ++i) {
    if (std::isnan(want.number(i)) && std::isnan(got.number(i))) continue;
    error += std::pow(got.number(i) - want.number(i), 2);
    norm += std::pow(want.number(i), 2);
  }
  EXPECT_LE(std::sqrt(error), tolerance * std::sqrt(norm));
}

/// The instructions in the order that a walk back from the results finishes them.
class Outline {
 public:
  explicit Outline(const Module& module) {
    for (const Value parameter : module.body.parameters) number(parameter);
    for_each_instruction(module.body, [&](const Instruction& instruction) {
      if (!is_any<ReadSize>(instruction.op)) return;
      const std::string operand = numbers(instruction.operands);
      lines += text("{} {}\n", format_op(instruction.op), operand);
    });
    const std::string results = numbers(module.body.results);
    lines += "return " + results;
  }

  std::string lines;

 private:
  std::string numbers(std::span<const Value> values) {
    return join(values, ", ", [&](Value value) { return text("%{}", number(value)); });
  }

  size_t number(Value value) {
    if (numbers_.contains(value)) return numbers_[value];
    const Instruction& instruction = value.instruction();
    std::string line = format_op(instruction.op) + " " + numbers(instruction.operands);
    for (const auto& body : instruction.blocks) line += " {" + numbers(body->results) + "}";
    if (instruction.storage) line += text(" as {}", name_of(*instruction.storage));
    if (instruction.exponent != 0) line += text(" scaled {}", instruction.exponent);
    if (instruction.sparse) line += " sparse";
    lines += text("%{}: {} = {}\n", numbers_.size(), value.type().str(), line);
    return numbers_.emplace(value, numbers_.size()).first->second;
  }

  std::unordered_map<Value, size_t> numbers_;
};

std::string folded_outline(Module module) {
  // Folding would drop what the last passes mark values with.
  const bool is_marked = std::ranges::any_of(all_values(module), [](Value value) {
    return value.instruction().storage || value.instruction().sparse || value.type().on_host;
  });
  if (!is_marked) rewrite(module, [](Value /*value*/, Rewriter& /*b*/) { return std::nullopt; });
  return Outline(module).lines;
}

}  // namespace

Module rewritten(const Transform& pass, std::string_view before, double tolerance) {
  const Module original = parse(before);
  verify(original);
  Module module = parse(before);
  pass(module);
  verify(module);
  SCOPED_TRACE(print(module));
  for (const Extent extent : {Extent::least, Extent::opt, Extent::largest}) {
    const std::vector<Tensor> want = run(original, extent);
    const std::vector<Tensor> got = run(module, extent);
    for (size_t i = 0; i < want.size(); ++i) expect_close(got.at(i), want[i], tolerance);
  }
  return module;
}

void expect_rewrite(const Transform& pass, std::string_view before, std::string_view after,
                    double tolerance) {
  Module expected = parse(after);
  verify(expected);
  const std::string outline = folded_outline(std::move(expected));
  EXPECT_NE(folded_outline(parse(before)), outline) << "this would pass if the pass did nothing";
  EXPECT_EQ(folded_outline(rewritten(pass, before, tolerance)), outline);
}

void expect_unchanged(const Transform& pass, std::string_view source) {
  Module module = parse(source);
  verify(module);
  pass(module);
  EXPECT_EQ(folded_outline(std::move(module)), folded_outline(parse(source)));
}

}  // namespace burnish
