#include "fusion/row_writes.h"

#include <algorithm>

#include "ir/builder.h"

namespace burnish {
namespace {

bool counts_up(const Tensor& tensor) {
  return std::ranges::is_sorted(tensor.integers(), [](int64_t next, int64_t previous) {
    return previous == kUnbounded || next != previous + 1;
  });
}

/// How much `value` at `index` grows with each step of the index variable `id`, if that is known.
std::optional<Size> growth_along(Value value, const Index& index, int id, int depth = 0) {
  constexpr int kDeepest = 12;
  if (std::ranges::none_of(index, [&](const Size& at) { return at.uses(AtomKind::index, id); }))
    return 0;
  if (depth == kDeepest) return std::nullopt;
  if (is_view(value.op())) {
    const Value x = value.operand(0);
    return growth_along(x, operand_index(value.op(), x.shape(), index), id, depth + 1);
  }
  if (const auto* iota = value.as<Iota>()) return index[iota->axis].stride_of(AtomKind::index, id);
  if (const auto* constant = value.as<Constant>();
      constant != nullptr && counts_up(constant->value))
    return linearize(index, value.shape()).stride_of(AtomKind::index, id);
  if (!value.is(Fn::add)) return std::nullopt;
  const auto left = growth_along(value.operand(0), index, id, depth + 1);
  const auto right = growth_along(value.operand(1), index, id, depth + 1);
  return left && right ? std::optional(*left + *right) : std::nullopt;
}

}  // namespace

std::optional<int64_t> axis_of_consecutive_rows(Value scatter) {
  const auto* op = scatter.as<Scatter>();
  if (op == nullptr || op->combine != Fn::select || std::ranges::count(op->from, kIndexed) != 1)
    return std::nullopt;
  const Value updates = scatter.operand(1);
  Axes others = identity_axes(updates.rank());
  for (int64_t axis = 0; axis < scatter.rank(); ++axis) {
    const int64_t from = op->from[axis];
    if (from == kIndexed) continue;
    if (std::erase(others, from) == 0 || !provably_at_most(updates.dim(from), scatter.dim(axis)))
      return std::nullopt;
  }
  if (others.size() != 1) return std::nullopt;
  const bool is_consecutive =
      updates.dim(others[0]) == 1 ||
      growth_along(scatter.operand(2), variables(AtomKind::index, updates.shape()),
                   static_cast<int>(others[0])) == Size(1);
  return is_consecutive ? std::optional(others[0]) : std::nullopt;
}

ComputeStep write_rows(Memory& memory, Value scatter, int64_t row_axis, const Axes& order,
                       int buffer) {
  const Value updates = scatter.operand(1);
  const Origin& origin = scatter.instruction().origin;
  Lowering lowering(memory, permuted(updates.shape(), order));
  const Index index = permuted(lowering.region().index_variables(), inverse(order));
  Index first_row = index;
  first_row[row_axis] = 0;
  Index target;
  for (const int64_t from : scatter.as<Scatter>()->from) {
    if (from != kIndexed) {
      target.push_back(index[from]);
      continue;
    }
    const Size starts = maximum(scatter.dim(std::ssize(target)) - updates.dim(row_axis) + 1, 0);
    const int start = lowering.lower(scatter.operand(2), first_row);
    target.push_back(lowering.subscript(start, starts, {}, origin) + index[row_axis]);
  }
  lowering.store_part(scatter, updates, index, buffer, linearize(target, scatter.shape()));
  return lowering.finish();
}

}  // namespace burnish
