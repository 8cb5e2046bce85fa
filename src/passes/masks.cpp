#include "passes/masks.h"

#include "ir/formula.h"
#include "ir/view.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

constexpr int kDeepestMask = 12;

// Masks are told by their values, as they run, since exporters spell them in countless ways.
Value span_of_each_row(Value mask, Builder& b) {
  const Axes last{mask.rank() - 1};
  const Value key = positions(b, mask.dim(-1), last[0], mask.rank()).to(DataType::i32);
  const Value keys = b.cast(b.size(mask.dim(-1)), DataType::i32);
  const Value floor = b.sub(b.reduce(Fn::max, mask, last), b.scalar_like(mask, Attention::kGap));
  const Value hidden = b.less(mask, floor);
  const Value from_end = b.sub(keys, key);
  const Value zero = b.scalar_like(key, 0);
  const Value before = b.reduce(Fn::min, b.select(hidden, keys, key), last);
  const Value after =
      b.reduce(Fn::min, b.select(hidden, keys, b.sub(from_end, b.scalar_like(key, 1))), last);
  const Value unbiased =
      b.map(Fn::bit_or, {b.less(key, before), b.map(Fn::equal, {mask, b.scalar_like(mask, 0)})});
  const Value biased = b.reduce(Fn::max, b.select(unbiased, zero, from_end), last);
  return b.concat({before, after, biased}, last[0]);
}

/// Whether each element is its own position along the last axis.
bool counts_keys(Value value) {
  const Index index = variables(AtomKind::index, value.shape());
  Index at = index;
  for (; is_view(value.op()); value = value.operand(0))
    at = operand_index(value.op(), value.operand(0).shape(), at);
  return value.as<Iota>() != nullptr && at[value.as<Iota>()->axis] == index.back();
}

/// How many keys of each row have `position < limit`, or `<=` unless it is `strict`. A position is
/// the key's own, or its distance from a diagonal.
std::optional<Expr> keys_below(Value position, Value limit, bool strict, Builder& b) {
  const Size keys = position.dim(-1);
  Expr count(b, before_broadcast(limit));
  if (count.dim(-1) != 1) return std::nullopt;
  const Value distance = before_broadcast(position);
  if (distance.is(Fn::sub) && distance.dim(-1) == keys &&
      without_views(distance.operand(1)).as<Iota>() != nullptr) {
    const Value diagonal = before_broadcast(distance.operand(1));
    if (diagonal.dim(-1) != 1) return std::nullopt;
    count = count.at_most(keys) + diagonal;
    position = distance.operand(0);
  }
  if (!counts_keys(position)) return std::nullopt;
  return count.at_most(keys) + (strict ? 0 : 1);
}

/// For how many keys of each row `test` is `wanted`, if it says only that they are the first. It
/// may be numbers, and then matches only if they are 0 and 1.
std::optional<Expr> leading_keys(Value test, bool wanted, Builder& b, int depth = 0) {
  if (depth == kDeepestMask || test.rank() == 0) return std::nullopt;
  const auto inner = [&](size_t position, bool its_wanted) {
    return leading_keys(test.operand(position), its_wanted, b, depth + 1);
  };
  if (test.is(Fn::bit_not) && test.element() == DataType::boolean) return inner(0, !wanted);
  if (test.as<Cast>() != nullptr) return inner(0, wanted);
  if (test.is(Fn::equal)) {
    const auto number = splat_of(test.operand(1));
    if (number != 0 && number != 1) return std::nullopt;
    return inner(0, wanted == (number == 1));
  }
  if (test.is(wanted ? Fn::bit_and : Fn::bit_or)) {
    const auto left = inner(0, wanted);
    const auto right = inner(1, wanted);
    return left && right ? std::optional(left->at_most(*right)) : std::nullopt;
  }
  if (test.is(Fn::select) && splat_of(test.operand(1)) == 1 && splat_of(test.operand(2)) == 0)
    return inner(0, wanted);
  std::optional<Expr> count;
  if (is_any<Broadcast, Reshape>(test.op())) {
    const Value x = test.operand(0);
    if (x.rank() > 0 && x.dim(-1) == test.dim(-1)) count = inner(0, wanted);
  } else if (test.is(Fn::less) || test.is(Fn::less_equal)) {
    count = keys_below(test.operand(wanted ? 0 : 1), test.operand(wanted ? 1 : 0),
                       test.is(Fn::less) == wanted, b);
  }
  if (!count) return std::nullopt;
  const Shape rows = joined(dims_between(test, 0, test.rank() - 1), {1});
  return test.as<Reshape>() != nullptr ? count->reshaped(rows) : count->spread(rows);
}

/// Where a mask is not 0, if all its elements there are the one number that `fill` has or is given.
std::optional<Expr> filled_keys(Value mask, std::optional<double>& fill, Builder& b,
                                int depth = 0) {
  if (const auto number = splat_of(mask)) {
    if (*number != 0 && !fill) fill = number;
    if (*number != 0 && fill != number) return std::nullopt;
    return literal(b, DataType::boolean, *number != 0 ? 1.0 : 0.0).spread(mask.shape());
  }
  if (depth == kDeepestMask) return std::nullopt;
  const auto inner = [&](size_t position) {
    return filled_keys(mask.operand(position), fill, b, depth + 1);
  };
  if (is_float_cast(mask) && mask.element() == DataType::f32) return inner(0);
  if (is_view(mask.op())) {
    const auto whole = inner(0);
    return whole ? std::optional(Expr(b, b.emit(mask.op(), {*whole}))) : std::nullopt;
  }
  const auto then = mask.is(Fn::select) ? inner(1) : std::nullopt;
  const auto otherwise = then ? inner(2) : std::nullopt;
  if (!otherwise) return std::nullopt;
  const Expr chooses(b, mask.operand(0));
  if (splat_of(*then) == 1) return chooses | *otherwise;
  if (splat_of(*otherwise) == 1) return ~chooses | *then;
  return (chooses & *then) | (~chooses & *otherwise);
}

/// A mask of 0 and one number that is low enough to hide a key.
struct PlainMask {
  Value hidden;
  double fill = 0;
  /// Of each row, if it sees its first keys and no others.
  std::optional<Expr> length;
};

std::optional<PlainMask> match_plain_mask(Value mask, Builder& b) {
  std::optional<double> fill;
  const auto hidden = filled_keys(mask, fill, b);
  if (!hidden || !(fill.value_or(0) < -Attention::kGap)) return std::nullopt;
  return PlainMask{*hidden, *fill, leading_keys(*hidden, false, b)};
}

std::optional<Value> with_compact_mask(Value value, Builder& b) {
  std::vector<Value> operands = value.instruction().operands;
  if (value.as<Attention>() == nullptr || operands.size() != 5 ||
      !is_integer(operands[4].element())) {
    return std::nullopt;
  }
  const auto mask = match_plain_mask(operands[3], b);
  if (!mask) return std::nullopt;
  Attention op = *value.as<Attention>();
  op.fill = mask->fill;
  operands[3] = mask->hidden;
  if (mask->length) operands.erase(operands.begin() + 3);
  return b.emit(op, std::move(operands));
}

}  // namespace

// A mask that is made from lengths needs no search, which would cost a cache's whole capacity.
Value spans_of(Value mask, Builder& b) {
  const auto plain = match_plain_mask(mask, b);
  if (!plain) return span_of_each_row(mask, b);
  // As it was written, its constant part would be held in f32.
  if (!plain->length) {
    const Value fill = b.scalar(DataType::f32, plain->fill);
    return span_of_each_row(b.select(plain->hidden, fill, b.scalar_like(fill, 0)), b);
  }
  const Expr hidden = (mask.dim(-1) - plain->length->clamped(0, mask.dim(-1))).to(DataType::i32);
  const Expr none = literal(b, DataType::i32, 0).spread(hidden.shape());
  return b.concat({none, where(*plain->length > 0, hidden, 0), hidden}, mask.rank() - 1);
}

void compact_masks(Module& module) {
  rewrite_if_any<Attention>(module,
                            [](Value value, Rewriter& b) { return with_compact_mask(value, b); });
}

}  // namespace burnish
