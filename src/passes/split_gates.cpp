// A gated layer, such as GEGLU, multiplies one part of a product's columns by a function of
// another. As two products, the gate and the multiplication run in their epilogues, and the wide
// result is never written. The same serves a large product of which only some columns go through
// an activation, as when attention and an MLP share one.
#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/siblings.h"

namespace burnish {
namespace {

constexpr int kLongestGate = 8;
/// Fewer cost less to write and read again than further products do to start.
constexpr int64_t kLeastActivatedElements = int64_t{1} << 22;

bool takes_columns(Value value) {
  const auto* slice = value.as<Slice>();
  if (slice == nullptr || slice->steps != Shape(value.rank(), 1)) return false;
  for (int64_t axis = 0; axis + 1 < value.rank(); ++axis) {
    if (value.dim(axis) != value.operand(0).dim(axis)) return false;
  }
  return slice->starts.back().is_constant() && value.dim(-1).is_constant() &&
         value.dim(-1).divisible_by(8);
}

/// The columns of `wide` that `slice` takes, from a product of their own.
std::optional<Value> narrow_product(Value wide, const Slice& slice, Rewriter& b) {
  const auto columns = [&](Value x) {
    return b.slice(x, x.rank() - 1, slice.starts.back(), slice.shape.back());
  };
  const auto narrowed = [&](Value x) {
    const auto inner = b.uses(x) == 1 ? narrow_product(x, slice, b) : std::nullopt;
    b.set_origin(wide.instruction().origin);
    return inner;
  };
  b.set_origin(wide.instruction().origin);
  if (wide.as<MatMul>() != nullptr && is_constant(wide.operand(1))) {
    return b.emit(MatMul{}, {wide.operand(0), columns(wide.operand(1))});
  }
  if (is_any<Cast, Reshape>(wide.op()) && wide.operand(0).rank() > 0 &&
      wide.operand(0).dim(-1) == wide.dim(-1)) {
    Shape shape = wide.shape();
    shape.back() = slice.shape.back();
    const auto inner = narrowed(wide.operand(0));
    return inner ? std::optional(b.cast(b.reshape(*inner, shape), wide.element())) : std::nullopt;
  }
  for (const auto& [x, other] : operand_orders(wide, Fn::add)) {
    const auto bias = constant_along(other, wide.rank() - 1, b);
    if (!bias) continue;
    if (const auto inner = narrowed(x)) return b.add(*inner, columns(*bias));
  }
  return std::nullopt;
}

/// The elementwise function `value`, with the columns of `wide` that it reads computed apart.
Value with_own_product(Value value, Value wide, int depth, Rewriter& b) {
  if (takes_columns(value) && value.operand(0) == wide) {
    return narrow_product(wide, *value.as<Slice>(), b).value_or(value);
  }
  if (!is_elementwise(value.op()) || depth == kLongestGate) return value;
  std::vector<Value> operands = value.instruction().operands;
  for (Value& operand : operands) operand = with_own_product(operand, wide, depth + 1, b);
  b.set_origin(value.instruction().origin);
  return b.emit(value.op(), std::move(operands));
}

std::optional<Value> split_gate(Value value, Rewriter& b) {
  for (const auto& [linear, gate] : operand_orders(value, Fn::mul)) {
    if (!takes_columns(linear) || b.uses(linear) != 1 || b.uses(gate) != 1) continue;
    const Value wide = linear.operand(0);
    if (b.uses(wide) != 2) continue;
    const Value own_gate = with_own_product(gate, wide, 0, b);
    if (own_gate == gate) continue;
    const Value own_linear = with_own_product(linear, wide, 0, b);
    b.set_origin(value.instruction().origin);
    return b.mul(own_gate, own_linear);
  }
  return std::nullopt;
}

/// Whether `parts` are all that read a value, repeat none of its columns, and one is activated.
bool is_partly_activated(const std::vector<Value>& parts, Users& users) {
  if (parts.size() < 2 || !std::ranges::all_of(parts, takes_columns)) return false;
  Size columns = 0;
  for (const Value part : parts) columns = columns + part.dim(-1);
  const auto is_activated = [&](Value part) {
    return element_count(part.shape()).opt() >= kLeastActivatedElements && !users[part].empty() &&
           std::ranges::all_of(users[part], [](Value user) { return is_elementwise(user.op()); });
  };
  return provably_at_most(columns, parts[0].operand(0).dim(-1)) &&
         std::ranges::any_of(parts, is_activated);
}

void split_activated_columns(Module& module) {
  Users users;
  for (const Value value : all_values(module)) {
    for (const Value operand : value.instruction().operands) users[operand].push_back(value);
  }
  const auto is_split = [&](Value part) {
    return takes_columns(part) && is_partly_activated(users[part.operand(0)], users);
  };
  if (std::ranges::none_of(all_values(module), is_split)) return;
  rewrite(module, [&](Value value, Rewriter& b) -> std::optional<Value> {
    if (!is_split(b.original()) || !takes_columns(value) ||
        b.uses(value.operand(0)) != std::ssize(users[b.original().operand(0)]))
      return std::nullopt;
    return narrow_product(value.operand(0), *value.as<Slice>(), b);
  });
}

}  // namespace

void split_gates(Module& module) {
  rewrite(module, split_gate);
  split_activated_columns(module);
}

}  // namespace burnish
