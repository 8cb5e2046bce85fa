// Keeps the length of a cache on the device, so that a run need not wait to learn it, and one CUDA
// graph serves every step.
//
// An axis that grows with the length is given the size that it has when the cache is full. Its
// leading elements are then the true ones, and the others are never let into a result. A model that
// does anything else with such an axis is left alone: its runs read the length back.
#include <algorithm>
#include <unordered_map>

#include "ir/formula.h"
#include "ir/view.h"
#include "passes/caches.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "reference/evaluate.h"
#include "support/error.h"
#include "support/log.h"

namespace burnish {
namespace {

/// A size that the run reads from data, and the most that the caches allow it to be.
struct CacheLength {
  int symbol = 0;
  Size most;

  bool occurs_in(const Size& size) const { return size.uses(AtomKind::symbol, symbol); }
  bool occurs_in(const Shape& sizes) const {
    return std::ranges::any_of(sizes, [&](const Size& size) { return occurs_in(size); });
  }
  Size replaced(const Size& size, const Size& by) const {
    return size.substitute([&](const Atom& atom) {
      return atom.is(AtomKind::symbol, symbol) ? std::optional(by) : std::nullopt;
    });
  }
  Size padded(const Size& size) const { return replaced(size, most); }
  Shape padded(const Shape& shape) const {
    return map_items(shape, [&](const Size& size) { return padded(size); });
  }

  /// Whether `size` never falls as the length grows.
  bool raises(const Size& size) const {
    return std::ranges::all_of(size.terms(), [&](const Term& term) {
      const auto occurs = [&](const AtomPtr& atom) { return occurs_in(Size(atom)); };
      const auto rises = [&](const AtomPtr& atom) {
        return (term.factors.size() == 1 || atom->range.min >= 0) &&
               (atom->is_leaf() ||
                (raises(atom->lhs) &&
                 (atom->kind == AtomKind::div ? !occurs_in(atom->rhs) : raises(atom->rhs))));
      };
      return std::ranges::none_of(term.factors, occurs) ||
             (term.coefficient > 0 && std::ranges::all_of(term.factors, rises));
    });
  }
};

// There is nothing to gain unless it is all that a run waits for.
std::optional<CacheLength> find_cache_length(const Module& module) {
  std::optional<CacheLength> length;
  for (const auto& instruction : module.body.instructions) {
    const auto* read = std::get_if<ReadSize>(&instruction->op);
    if (is_control_flow(instruction->op) || (read != nullptr && length)) return std::nullopt;
    if (read != nullptr) length = CacheLength{read->symbol.as_atom()->id};
  }
  if (!length) return std::nullopt;
  for (const Value value : all_values(module)) {
    if (value.as<Slice>() == nullptr || cache_behind(value) != before_cast(value.operand(0)))
      continue;
    for (int64_t axis = 0; axis < value.rank(); ++axis) {
      if (value.dim(axis).stride_of(AtomKind::symbol, length->symbol) != Size(1)) continue;
      length->most = value.operand(0).dim(axis) - length->replaced(value.dim(axis), 0);
      return length;
    }
  }
  return std::nullopt;
}

class LengthPadder {
 public:
  LengthPadder(Module& target, CacheLength length)
      : b_(target, reference::evaluate), length_(std::move(length)) {}

  /// Throws an Error that says what stands in the way.
  void copy(const Block& body) {
    for (const Fact& fact : body.facts) {
      if (!length_.occurs_in({fact.atom, fact.value})) b_.block().facts.push_back(fact);
    }
    for (const Value old : body.parameters) copies_[old] = b_.parameter(old.type());
    for (const auto& instruction : body.instructions) {
      b_.set_origin(instruction->origin);
      if (const auto* check = std::get_if<Check>(&instruction->op)) {
        if (length_.occurs_in(sizes_in(*check))) {
          check_on_device(check->holds);
        } else {
          b_.append(*check, {}, {});
        }
      } else if (const auto* read = std::get_if<ReadSize>(&instruction->op)) {
        take_length(*read, copies_.at(instruction->operands[0]));
      } else if (!is_any<Parameter>(instruction->op)) {
        const std::vector<Value> results = copy(*instruction);
        for (const Value old : results_of(*instruction)) copies_[old] = results[old.index()];
      }
    }
    for (const Value old : body.results) {
      if (length_.occurs_in(old.shape())) throw Error("the size of an output depends on it");
      b_.block().results.push_back(copies_.at(old));
    }
  }

 private:
  void take_length(const ReadSize& read, Value scalar) {
    b_.require(length_.most, "its cache is too small for the new tokens alone, by {}",
               {-length_.most});
    on_device_ = scalar;
    const Range range = read.symbol.range();
    const Size any = Size::symbol(length_.symbol, {}, read.symbol.opt());
    if (range.min != -kUnbounded) check_on_device(any - range.min);
    if (range.max != kUnbounded) check_on_device(Size(range.max) - any);
  }

  // As an index that is out of range unless it holds. Writing the cache checks the length itself.
  void check_on_device(const Size& holds) {
    const auto holds_at = [&](const Size& length) {
      return provably_nonnegative(b_.canonical(length_.replaced(holds, length)));
    };
    const auto slope = holds.stride_of(AtomKind::symbol, length_.symbol);
    if (slope && ((provably_nonnegative(*slope) && holds_at(0)) ||
                  (provably_at_most(*slope, 0) && holds_at(length_.most))))
      return;
    const Expr zero = literal(b_, DataType::i64, 0).reshaped({1});
    on_device_ = zero.taken(0, computed(holds, {}).at_most(0)) + on_device_;
  }

  /// `size`, whose index variables run over `shape`, as a tensor that broadcasts to that.
  Expr computed(const Size& size, const Shape& shape) {
    if (!length_.occurs_in(size) && !size.has_variables()) return {b_, b_.size(size)};
    Expr sum = literal(b_, DataType::i64, size.constant_term());
    for (const Term& term : size.terms()) {
      Expr product = literal(b_, DataType::i64, term.coefficient);
      for (const AtomPtr& atom : term.factors) product = product * computed(atom, shape);
      sum = product + sum;
    }
    return sum;
  }

  Expr computed(const AtomPtr& atom, const Shape& shape) {
    if (atom->is(AtomKind::symbol, length_.symbol)) return {b_, on_device_};
    if (atom->kind == AtomKind::symbol) return {b_, b_.size(Size(atom))};
    if (atom->is_leaf()) return positions(b_, shape[atom->id], atom->id, std::ssize(shape));
    const Expr x = computed(atom->lhs, shape);
    const Expr y = computed(atom->rhs, shape);
    if (atom->kind == AtomKind::min) return x.at_most(y);
    if (atom->kind == AtomKind::max) return x.at_least(y);
    const Expr divisor = y.at_least(1);
    return where(y > 0, where(x < 0, x - divisor + 1, x) / divisor, 0);
  }

  /// `x`, but `otherwise` where it lies past the true end of one of `axes` of the old `shape`.
  Expr within(const Expr& x, const Shape& shape, const Axes& axes, const ExprLike& otherwise) {
    Expr result = x;
    for (const int64_t axis : axes) {
      if (!length_.occurs_in(shape[axis])) continue;
      const Expr position = positions(b_, x.dim(axis), axis, x.rank());
      result = where(position < computed(shape[axis], {}), result, otherwise);
    }
    return result;
  }

  /// The elements of `x` at `index`, over the padded `shape`. Past its end they are 0.
  Expr read_at(Expr x, const Index& index, const Shape& shape) {
    Axes from;
    std::vector<Value> indices;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const Atom* atom = index[axis].as_atom();
      const Size extent = x.dim(axis);
      if (atom != nullptr && atom->kind == AtomKind::index && shape[atom->id] == extent) {
        from.push_back(atom->id);
        continue;
      }
      from.push_back(kIndexed);
      indices.push_back(computed(index[axis], shape).clamped(0, extent));
      x = x.padded(axis, 0, 1, 0);
    }
    return gather(x, from, indices, shape);
  }

  /// Whether the view, with its sizes `padded`, still lies within `x`.
  bool still_fits(Value old, Value x, const Op& padded) const {
    const Shape shape = length_.padded(old.shape());
    if (is_any<Reshape>(padded)) return element_count(shape) == element_count(x.shape());
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (is_any<Broadcast>(padded) && x.dim(axis) != 1 && x.dim(axis) != shape[axis] &&
          length_.occurs_in(old.dim(axis)))
        return false;
      const auto* slice = std::get_if<Slice>(&padded);
      if (slice != nullptr && length_.occurs_in(old.dim(axis)) &&
          (slice->steps[axis] != 1 ||
           !provably_at_most(slice->starts[axis] + shape[axis], x.dim(axis))))
        return false;
    }
    return !is_any<Window>(padded);
  }

  Value view(Value old, const Expr& x, Op padded) {
    const Index index =
        operand_index(old.op(), old.operand(0).shape(), variables(AtomKind::index, old.shape()));
    if (!length_.occurs_in(index) && still_fits(old, x, padded))
      return b_.emit(std::move(padded), {x});
    return read_at(x, index, length_.padded(old.shape()));
  }

  Value concat(Value old, const std::vector<Value>& parts) {
    const int64_t axis = old.as<Concat>()->axis;
    const Shape shape = length_.padded(old.shape());
    Index index = variables(AtomKind::index, shape);
    Expr result = read_at({b_, parts[0]}, index, shape);
    for (size_t i = 1; i < parts.size(); ++i) {
      index[axis] = index[axis] - old.operand(i - 1).dim(axis);
      result =
          where(computed(index[axis], shape) < 0, result, read_at({b_, parts[i]}, index, shape));
    }
    return result;
  }

  /// Makes the indices of a Gather or a Scatter fail where they did, and nowhere else.
  void confine_indices(const Axes& from, Value data, std::span<Value> indices, const Shape& shape) {
    auto index = indices.begin();
    for (int64_t axis = 0; axis < data.rank(); ++axis) {
      if (from[axis] != kIndexed) {
        if (length_.occurs_in({shape[from[axis]], data.dim(axis)}) &&
            shape[from[axis]] != data.dim(axis))
          throw Error("it indexes only part of an axis that depends on it");
        continue;
      }
      Expr at(b_, *index);
      if (length_.occurs_in(data.dim(axis))) at = where(at < computed(data.dim(axis), {}), at, -1);
      *index++ = within(at, shape, identity_axes(at.rank()), 0);
    }
  }

  // The updates past the true end land in a spare row.
  Value scatter(Value old, std::vector<Value> operands) {
    const Axes& from = old.as<Scatter>()->from;
    const Shape& shape = old.operand(1).shape();
    confine_indices(from, old.operand(0), std::span(operands).subspan(2), shape);
    if (operands.size() == 2 || !length_.occurs_in(shape)) return b_.emit(old.op(), operands);
    const int64_t axis = std::ranges::find(from, kIndexed) - from.begin();
    const Size rows = operands[0].dim(axis);
    operands[0] = Expr(b_, operands[0]).padded(axis, 0, 1, 0);
    operands[2] = within({b_, operands[2]}, shape, identity_axes(std::ssize(shape)), rows);
    return b_.slice(b_.emit(old.op(), operands), axis, 0, rows);
  }

  Value attention(Value old, std::vector<Value> operands) {
    Attention op = *old.as<Attention>();
    op.hides = true;
    const Shape shape = joined(dims_between(old, 0, old.rank() - 1), {old.operand(1).dim(-2)});
    if (operands.size() == 3)
      operands.push_back(b_.broadcast_to(b_.scalar(DataType::f32, 0), length_.padded(shape)));
    operands[3] = within({b_, operands[3]}, shape, {old.rank() - 1},
                         -std::numeric_limits<double>::infinity());
    return b_.emit(op, std::move(operands));
  }

  std::vector<Value> copy(const Instruction& instruction) {
    const Value old(&instruction);
    std::vector<Value> operands =
        map_items(instruction.operands, [&](Value operand) { return copies_.at(operand); });
    const auto grows = [&](Value value) { return length_.occurs_in(value.shape()); };
    Op op = instruction.op;
    if (!length_.occurs_in(sizes_in(op)) && std::ranges::none_of(instruction.operands, grows))
      return b_.emit_results(std::move(op), std::move(operands));
    int growing_axes = 0;
    for (const Size& size : old.shape()) {
      growing_axes += length_.occurs_in(size) ? 1 : 0;
      if (!length_.raises(size)) throw Error("a size may fall as it grows");
    }
    if (growing_axes > 1) throw Error("the work would grow with the square of the capacity");
    for_each_size(op, [&](Size& size) { size = length_.padded(size); });

    if (const auto* sizes = old.as<Sizes>()) {
      const auto element = [&](const Size& size) -> Value {
        return computed(size, {}).reshaped({1});
      };
      const Expr list(b_, b_.concat(map_items(sizes->values, element), 0));
      return {list.reshaped(old.shape()).to(sizes->type)};
    }
    if (is_view(op)) return {view(old, {b_, operands[0]}, std::move(op))};
    if (is_any<Scatter>(op)) return {scatter(old, std::move(operands))};
    if (is_any<Attention>(op)) return {attention(old, std::move(operands))};
    if (const auto* joins = old.as<Concat>()) {
      const auto moves_later_parts = [&](Value part) {
        return length_.occurs_in(part.dim(joins->axis));
      };
      if (std::any_of(instruction.operands.begin(), instruction.operands.end() - 1,
                      moves_later_parts))
        return {concat(old, operands)};
    } else if (const auto* gathers = old.as<Gather>()) {
      confine_indices(gathers->from, old.operand(0), std::span(operands).subspan(1), old.shape());
    } else if (const auto* reduce = old.as<Reduce>()) {
      const DataType type = old.operand(0).element();
      operands[0] = within({b_, operands[0]}, old.operand(0).shape(), reduce->axes,
                           b_.constant(Tensor::scalar(type, identity_of(reduce->fn, type))));
    } else if (!is_elementwise(op) && !is_any<Iota, Scan, Stored>(op)) {
      throw Error(text("its {} would cost the whole capacity", name_of(op)));
    }
    return b_.emit_results(std::move(op), std::move(operands));
  }

  Builder b_;
  CacheLength length_;
  Value on_device_;
  std::unordered_map<Value, Value> copies_;
};

}  // namespace

void keep_lengths_on_device(Module& module) {
  const auto length = has_caches(module) ? find_cache_length(module) : std::nullopt;
  if (!length) return;
  Module target = without_body(module);
  try {
    LengthPadder(target, *length).copy(module.body);
  } catch (const Error& obstacle) {
    log_at(Severity::info, "each run will read the length of its cache back from the GPU: {}",
           obstacle.cause());
    return;
  }
  tidy(target);
  module = std::move(target);
}

}  // namespace burnish
