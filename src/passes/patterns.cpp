#include "passes/patterns.h"

#include <algorithm>
#include <cmath>

namespace burnish {
namespace {

// `budget` bounds the search: a weight's expression is short, and an activation's is the network.
bool is_constant_within(Value value, int& budget) {
  if (value.as<Constant>() != nullptr) return true;
  const std::vector<Value>& operands = value.instruction().operands;
  if (--budget < 0 || operands.empty() || !value.instruction().blocks.empty()) return false;
  return !uses_symbols(value.op()) && std::ranges::all_of(operands, [&](Value operand) {
    return is_constant_within(operand, budget);
  });
}

}  // namespace

std::vector<Value> all_values(const Module& module) {
  std::vector<Value> values;
  for_each_instruction(module.body, [&](const Instruction& instruction) {
    if (!instruction.types.empty()) values.emplace_back(&instruction);
  });
  return values;
}

bool any_in(const std::vector<Value>& values, const std::unordered_set<Value>& set) {
  return std::ranges::any_of(values, [&](Value value) { return set.contains(value); });
}

bool is_constant(Value value) {
  int budget = 256;
  return is_constant_within(value, budget);
}

bool is_float_cast(Value value) {
  const auto suits = [](DataType type) {
    return compute_type(type) == DataType::f32 && size_of(type) >= 2;
  };
  return value.as<Cast>() != nullptr && suits(value.element()) && suits(value.operand(0).element());
}

bool is_pinned_wide(Value value) {
  const Origin& origin = value.instruction().origin;
  return origin && (origin->wide_operands || origin->wide_results);
}

std::optional<Value> constant_along(Value value, int64_t axis, Builder& b) {
  const Value source = before_broadcast(value);
  const Size length = source.dim(axis);
  if (element_count(source.shape()) != length || !value.dim(axis).is_constant() ||
      !is_constant(source))
    return std::nullopt;
  return b.broadcast_to(b.reshape(source, {length}), {value.dim(axis)});
}

bool known_throughout(Value value, Builder& b, const std::function<bool(double)>& holds) {
  const auto known = b.known(without_views(value));
  for (int64_t i = 0; known && i < known->count(); ++i) {
    if (!holds(known->number(i))) return false;
  }
  return known.has_value();
}

bool is_zero_point(Value value, DataType type, Builder& b) {
  const Value source = without_views(value);
  if (source.as<Cast>() != nullptr && source.operand(0).element() == type) return true;
  return known_throughout(value, b, [&](double zero) {
    return zero == std::floor(zero) && zero >= lowest_of(type) && zero <= highest_of(type);
  });
}

std::vector<std::pair<Value, Value>> operand_orders(Value value, Fn fn) {
  if (!value.is(fn)) return {};
  const Value a = value.operand(0);
  const Value b = value.operand(1);
  if (fn == Fn::add || fn == Fn::mul) return {{a, b}, {b, a}};
  return {{a, b}};
}

std::optional<std::pair<Value, double>> as_scaled(Value value, bool (*is_usable)(double factor)) {
  for (const Fn fn : {Fn::mul, Fn::div}) {
    for (const auto& [x, other] : operand_orders(value, fn)) {
      const double factor = splat_of(other).value_or(0);
      if (is_usable(factor)) return std::pair(x, fn == Fn::mul ? factor : 1 / factor);
    }
  }
  return std::nullopt;
}

int64_t lanes_of(Value value) { return static_cast<int64_t>(16 / size_of(value.element())); }

Value aligned(Value x, Builder& b, int64_t axis) {
  Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  pad.after[axis < 0 ? axis + x.rank() : axis] = floor_mod(-x.dim(axis), lanes_of(x));
  return b.emit(std::move(pad), {x, b.scalar_like(x, 0)});
}

}  // namespace burnish
