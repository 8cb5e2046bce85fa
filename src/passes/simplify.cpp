#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

// Bounds on an i64 value that is built from positions, sizes and small tables.
std::optional<Range> integer_range(Value value, int depth = 0) {
  constexpr int kDeepest = 12;
  constexpr int64_t kMostScanned = 1 << 16;
  constexpr int64_t kLargest = int64_t{1} << 31;
  if (value.element() != DataType::i64 || depth > kDeepest) return std::nullopt;
  if (const auto* iota = value.as<Iota>()) return Range{0, iota->shape[iota->axis].range().max};
  if (const auto* sizes = value.as<Sizes>(); sizes != nullptr && sizes->values.size() == 1)
    return sizes->values[0].range();
  if (const auto* constant = value.as<Constant>()) {
    if (constant->value.count() == 0 || constant->value.count() > kMostScanned) return std::nullopt;
    const auto [low, high] = std::ranges::minmax(constant->value.integers());
    return Range{low, high};
  }
  if (is_view(value.op()) || value.as<Gather>() != nullptr)
    return integer_range(value.operand(0), depth + 1);
  if (!value.is(Fn::add) && !value.is(Fn::mul)) return std::nullopt;
  const auto a = integer_range(value.operand(0), depth + 1);
  const auto b = a ? integer_range(value.operand(1), depth + 1) : std::nullopt;
  if (!a || !b || std::min(a->min, b->min) < 0 || std::max(a->max, b->max) > kLargest)
    return std::nullopt;
  return value.is(Fn::add) ? Range{a->min + b->min, a->max + b->max}
                           : Range{a->min * b->min, a->max * b->max};
}

// Exporters guard indices against being negative, and build masks from `position >= 0`.
std::optional<Value> settle_comparison(Value value, Rewriter& b) {
  const bool strict = value.is(Fn::less);
  if (!strict && !value.is(Fn::less_equal)) return std::nullopt;
  const auto x = integer_range(value.operand(0));
  const auto y = x ? integer_range(value.operand(1)) : std::nullopt;
  if (!x || !y) return std::nullopt;
  const bool always = strict ? x->max < y->min : x->max <= y->min;
  const bool never = strict ? x->min >= y->max : x->min > y->max;
  if (!always && !never) return std::nullopt;
  return b.broadcast_to(b.scalar(DataType::boolean, always ? 1 : 0), value.shape());
}

// Seen as a broadcast scalar, a uniform constant lets the work on it fold or shrink.
std::optional<Value> as_uniform(Value value, Rewriter& b) {
  const auto* constant = value.as<Constant>();
  if (constant == nullptr || constant->value.count() < 2) return std::nullopt;
  const std::string_view bytes = constant->value.bytes().view();
  const size_t size = size_of(value.element());
  if (bytes.substr(size) != bytes.substr(0, bytes.size() - size)) return std::nullopt;
  const Tensor element(value.element(), {}, constant->value.bytes().share(bytes.substr(0, size)));
  return b.broadcast_to(b.constant(element), value.shape());
}

// Along an axis where no index changes, as with a batch of equal token types, one gather will do.
std::optional<Value> gather_once(Value value, Rewriter& b) {
  const auto* gather = value.as<Gather>();
  if (gather == nullptr) return std::nullopt;
  std::vector<Value> operands = value.instruction().operands;
  const auto indices = std::span(operands).subspan(1);
  Shape shape = value.shape();
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    const bool repeats = std::ranges::count(gather->from, axis) == 0 &&
                         std::ranges::all_of(indices, [&](Value index) {
                           return before_broadcast(index).dim(axis) == 1;
                         });
    // An empty result must not report a bad index.
    if (repeats && shape[axis].range().min > 0) shape[axis] = 1;
  }
  if (indices.empty() || shape == value.shape()) return std::nullopt;
  for (Value& index : indices) index = b.broadcast_to(before_broadcast(index), shape);
  return b.broadcast_to(b.emit(*gather, std::move(operands)), value.shape());
}

// fn(x, amounts along `axis`), with the work moved into the filter and bias that x comes from.
std::optional<Value> absorb(Fn fn, Value x, int64_t axis, Value amounts, Rewriter& b) {
  if (b.uses(x) != 1 || is_pinned_wide(x)) return std::nullopt;
  if (const auto* transpose = x.as<Transpose>()) {
    const auto inner = absorb(fn, x.operand(0), transpose->perm[axis], amounts, b);
    return inner ? std::optional(b.transpose(*inner, transpose->perm)) : std::nullopt;
  }
  if (axis != x.rank() - 1) return std::nullopt;
  for (const auto& [product, offset] : operand_orders(x, Fn::add)) {
    const auto bias =
        product.as<Conv>() != nullptr ? constant_along(offset, axis, b) : std::nullopt;
    if (!bias) continue;
    const auto scaled = fn == Fn::mul ? absorb(fn, product, axis, amounts, b) : product;
    if (scaled) return b.add(*scaled, b.map(fn, {*bias, amounts}));
  }
  if (x.as<Conv>() == nullptr) return std::nullopt;
  const Value filter = x.operand(1);
  if (filter.element() != x.element() || !is_constant(filter)) return std::nullopt;
  if (fn == Fn::add) return b.add(x, amounts);
  Shape per_output(filter.rank(), 1);
  per_output[0] = filter.dim(0);
  return b.emit(x.op(), {x.operand(0), b.mul(filter, b.reshape(amounts, per_output))});
}

// A batch norm after a convolution is a scale and a shift of each channel.
std::optional<Value> fold_into_convolution(Value value, Rewriter& b) {
  for (const Fn fn : {Fn::mul, Fn::add}) {
    for (const auto& [x, other] : operand_orders(value, fn)) {
      if (x.as<Transpose>() == nullptr || x.element() != DataType::f32) continue;
      const int64_t channels = inverse(x.as<Transpose>()->perm).back();
      const auto amounts = constant_along(other, channels, b);
      if (const auto folded = amounts ? absorb(fn, x, channels, *amounts, b) : std::nullopt)
        return folded;
    }
  }
  return std::nullopt;
}

}  // namespace

void simplify(Module& module) {
  // A round also applies the facts that the one before it learnt.
  constexpr int kMostRounds = 8;
  const Rule rule = [](Value value, Rewriter& b) -> std::optional<Value> {
    for (const auto attempt : {as_uniform, settle_comparison, gather_once, fold_into_convolution}) {
      if (const auto simpler = attempt(value, b)) return simpler;
    }
    return std::nullopt;
  };
  for (int round = 0; round < kMostRounds && rewrite(module, rule); ++round) {
  }
}

}  // namespace burnish
