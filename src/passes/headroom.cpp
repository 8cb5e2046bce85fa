#include <algorithm>
#include <array>
#include <cmath>

#include "passes/magnitude.h"
#include "passes/patterns.h"

namespace burnish {
namespace {

bool is_broadcast(Value value) { return value.as<Broadcast>() != nullptr; }

/// The operands whose size the value keeps: those that it moves, adds, chooses among or weighs.
std::vector<Value> carried_operands(Value value) {
  const Op& op = value.op();
  const std::vector<Value>& operands = value.instruction().operands;
  if (is_view(op) || is_any<Cast, Pad, Gather, Reduce, Stored>(op)) return {operands[0]};
  const bool mixes = std::ranges::any_of(
      std::array{Fn::add, Fn::sub, Fn::neg, Fn::abs, Fn::min, Fn::max, Fn::select},
      [&](Fn fn) { return value.is(fn); });
  if (mixes || is_any<Concat>(op)) return operands;
  for (const Fn fn : {Fn::mul, Fn::div}) {
    for (const auto& [x, weight] : operand_orders(value, fn)) {
      if (is_constant(before_broadcast(weight))) return {x};
    }
  }
  return {};
}

/// A value far smaller than what it becomes would only lose precision by being scaled down.
bool magnifies(Value value) {
  constexpr double kMostGain = 16;
  const auto scaled = as_scaled(value, [](double factor) { return factor != 0; });
  return scaled && std::abs(scaled->second) > kMostGain;
}

/// What is squared and summed, or has its largest element taken off before an exponential.
std::optional<Value> normalized_by(Value value) {
  if (value.as<Reduce>() != nullptr) {
    const Value x = without_views(value.operand(0));
    if (x.is(Fn::mul) && x.operand(0) == x.operand(1)) return x.operand(0);
  }
  if (is_exp_of_softmax(value)) return value.operand(0);
  return std::nullopt;
}

}  // namespace

bool is_exp_of_softmax(Value value) {
  return value.is(Fn::exp) && value.operand(0).is(Fn::sub) &&
         without_views(value.operand(0).operand(1)).as<Reduce>() != nullptr;
}

std::unordered_set<Value> needing_headroom(const Module& module) {
  const std::vector<Value> values = all_values(module);
  // Results of matrix work that no norm or bounded function has limited since.
  std::unordered_set<Value> unbounded;
  std::unordered_set<Value> residual;
  std::unordered_set<Value> large;
  std::vector<Value> sources;
  for (const Value value : values) {
    const std::vector<Value>& operands = value.instruction().operands;
    // A norm multiplies by a statistic, which is broadcast. An activation such as SiLU does not.
    const bool gates = value.is(Fn::mul) && std::ranges::none_of(operands, is_broadcast);
    // What follows a folded norm is the product's result only once it has the row's factor.
    const Value result = value.is(Fn::mul) ? operands[0] : value;
    if (is_matrix_work(result.op()) ||
        any_in(gates ? operands : carried_operands(value), unbounded))
      unbounded.insert(value);
    const bool joins_two =
        operands.size() == 2 && unbounded.contains(operands[0]) && unbounded.contains(operands[1]);
    if (gates && joins_two) large.insert(value);
    if ((value.is(Fn::add) && joins_two) || any_in(carried_operands(value), residual))
      residual.insert(value);
    if (const auto* narrow = value.as<Narrow>(); narrow != nullptr && narrow->exponent != 0)
      sources.push_back(operands[0]);
    if (const auto read = normalized_by(value)) sources.push_back(*read);
  }
  for (std::unordered_set<Value> seen; !sources.empty();) {
    const Value value = sources.back();
    sources.pop_back();
    if (!unbounded.contains(value) || !seen.insert(value).second) continue;
    large.insert(value);
    if (!magnifies(value)) std::ranges::copy(carried_operands(value), std::back_inserter(sources));
    // A residual stream goes on through a product that reads it with no norm, as in upsampling.
    if (is_matrix_work(value.op()) && residual.contains(value.operand(0)))
      sources.push_back(value.operand(0));
  }
  for (const Value value : values) {
    if (any_in(carried_operands(value), large)) large.insert(value);
  }
  return large;
}

std::unordered_set<Value> scaled_values(const Module& module, DataType narrow) {
  return narrow == DataType::f16 ? needing_headroom(module) : std::unordered_set<Value>{};
}

// A Cast serves where nothing can overflow, and the builder can fold it.
Value narrowed(Value x, DataType narrow, int64_t exponent, Builder& b) {
  const bool is_known = without_views(x).as<Constant>() != nullptr ||
                        (x.as<Cast>() != nullptr && x.operand(0).element() == narrow);
  return narrow == DataType::bf16 || (is_known && exponent == 0) ? b.cast(x, narrow)
                                                                 : b.emit(Narrow{exponent}, {x});
}

}  // namespace burnish
