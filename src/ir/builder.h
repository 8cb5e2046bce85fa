#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"

namespace burnish {

/// Computes one primitive, whose sizes are all constant, on tensors. The reference evaluator does.
using Evaluator = std::vector<Tensor> (*)(const Op& op, std::span<const Tensor> operands,
                                          std::span<const Type> results);

/// Appends instructions to a block. On the way it infers types, records the size checks that they
/// imply, folds small constants and arithmetic on sizes, merges views and shares repeated work.
/// Operands that do not fit throw an Error with the cause.
class Builder {
 public:
  Builder(Module& module, Evaluator evaluator);
  /// Builds a body of control flow, which sees the values and facts of `parent`.
  Builder(Builder& parent, Block& block);

  Module& module() { return module_; }
  Block& block() { return block_; }
  /// Later instructions are attributed to `origin`.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  const Origin& origin() const { return origin_; }

  Value parameter(Type type);
  /// Any primitive that computes tensors.
  std::vector<Value> emit_results(Op op, std::vector<Value> operands);
  /// One that has a single result.
  Value emit(Op op, std::vector<Value> operands);
  /// Appends an instruction as it is, with no folding and no sharing.
  Instruction& append(Op op, std::vector<Value> operands, std::vector<Type> types);

  // Constants and sizes.

  Value constant(Tensor tensor) { return emit(Constant{std::move(tensor)}, {}); }
  Value scalar(DataType type, double value);
  Value scalar_like(Value like, double value) { return scalar(like.element(), value); }
  /// An i64 scalar.
  Value size(const Size& value) { return emit(Sizes{{value}, {}}, {}); }
  /// An i64 vector.
  Value sizes(const Shape& values) { return emit(Sizes{values, {std::ssize(values)}}, {}); }
  /// A tensor of a fixed shape.
  Value sizes(const Shape& values, const Type& type) {
    return emit(Sizes{values, evaluate(type.shape, {}), type.element}, {});
  }

  /// The value's elements, if they can be worked out now and are not too many.
  std::optional<Tensor> known(Value value);
  /// The elements of a small integer or boolean tensor, if they are sizes or constants.
  std::optional<Shape> known_sizes(Value value);
  /// The elements of an integer tensor of fixed shape. Those not known now are read at run time,
  /// and must then lie in `range`.
  Shape read_sizes(Value value, Range range = {});

  /// `size`, or a symbol for it if symbols occur in it more than `most` times. A formula that
  /// repeats its operands would otherwise grow exponentially along a chain of nodes.
  Size abbreviated(const Size& size, int most = kLongFormula);
  static constexpr int kLongFormula = 100;
  /// For a tensor's own sizes, which other nodes restate, and only formulas can prove equal.
  static constexpr int kLongestSize = 4 * kLongFormula;
  /// A view of `x` with symbols for its overlong sizes, and for all sums if it `has_many_sums`.
  Value with_short_shape(Value x);

  /// One element of a small tensor of fixed shape, as a scalar. It is traced back through views,
  /// joins and arithmetic, so it may be known although its neighbours are not.
  Value element(Value value, int64_t position);

  // Requirements on sizes. What cannot be proved now becomes a Check.

  /// `size` under what is known to be equal in this block.
  Size canonical(const Size& size) const;
  Shape canonical(Shape shape) const;
  bool same(const Size& a, const Size& b) const { return a == b || canonical(a) == canonical(b); }
  /// `size`, without the narrower ranges that hold only in this block.
  Size seen_outside(Size size) const;
  /// Requires `holds` >= 0. In `message`, each {} is one of `shown`.
  void require(const Size& holds, std::string message, Shape shown);
  /// `what` is plural: "the batch sizes".
  void require_equal(const Size& a, const Size& b, std::string_view what);

  // Elementwise work. Operands broadcast as in NumPy.

  Value map(Fn fn, std::vector<Value> operands);
  Value add(Value a, Value b) { return map(Fn::add, {a, b}); }
  Value sub(Value a, Value b) { return map(Fn::sub, {a, b}); }
  Value mul(Value a, Value b) { return map(Fn::mul, {a, b}); }
  Value div(Value a, Value b) { return map(Fn::div, {a, b}); }
  Value min(Value a, Value b) { return map(Fn::min, {a, b}); }
  Value max(Value a, Value b) { return map(Fn::max, {a, b}); }
  Value less(Value a, Value b) { return map(Fn::less, {a, b}); }
  Value select(Value condition, Value a, Value b) { return map(Fn::select, {condition, a, b}); }
  Value scale(Value x, double factor) { return factor == 1 ? x : mul(x, scalar_like(x, factor)); }
  Value cast(Value x, DataType to) { return emit(Cast{to}, {x}); }

  // Views.

  Value reshape(Value x, Shape shape) { return emit(Reshape{std::move(shape)}, {x}); }
  Value transpose(Value x, Axes perm) { return emit(Transpose{std::move(perm)}, {x}); }
  Value move_axis(Value x, int64_t from, int64_t to);
  /// Swaps the last two axes.
  Value transpose_matrix(Value x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }
  /// Adds leading axes of size 1.
  Value with_rank(Value x, int64_t rank);
  Value broadcast_to(Value x, const Shape& shape);
  /// The shape that both broadcast to.
  Shape broadcast_shape(const Shape& a, const Shape& b);
  Value slice(Value x, int64_t axis, const Size& start, const Size& count, const Size& step = 1);
  Value concat(std::vector<Value> parts, int64_t axis);

  // The rest.

  /// NumPy's take, with indices that are not negative.
  Value take(Value data, int64_t axis, Value indices);
  /// Keeps the axes, with size 1.
  Value reduce(Fn fn, Value x, Axes axes);
  /// NumPy's matmul, of `accumulator_type`.
  Value matmul(Value a, Value b);

 private:
  std::optional<Value> fold(const Op& op, const std::vector<Value>& operands, const Type& type);
  std::optional<Value> fold_constants(const Op& op, std::span<const Value> operands,
                                      const Type& type);
  std::optional<Value> fold_sizes(const Op& op, std::span<const Value> operands, const Type& type);
  const std::vector<Value>* find_shared(const std::string& key) const;
  /// The symbol that the run binds to an i64 scalar.
  Size symbol_for(Value scalar, Range range, int64_t opt);
  void learn_equal(const Size& difference);
  /// The position of the block's first fact, from `first` on, that may apply to `size`.
  size_t next_fact(const Size& size, size_t first) const;
  /// Requires two sizes that meet in a broadcast to be equal, if their names say that they are.
  bool presume_equal(const Size& a, const Size& b);
  void learn_ranges(const Size& nonnegative);
  /// The builder of the block that an instruction belongs in: the outermost, if it is constant.
  Builder& home_of(const Op& op, std::span<const Value> operands, std::span<const Type> types);
  /// The elements of a value that is worked out from sizes and from the `values` of inputs.
  std::optional<Shape> sizes_from_inputs(Value value);

  Module& module_;
  Block& block_;
  Evaluator evaluator_;
  Builder* parent_ = nullptr;
  Origin origin_;
  std::unordered_map<std::string, std::vector<Value>> shared_;
  std::unordered_map<Value, std::optional<Tensor>> known_;
  /// In the outermost builder: the values that depend only on constants.
  std::unordered_set<Value> constants_;
  /// By the newest symbol in their atoms, the positions of the block's first `indexed_facts_`.
  mutable std::unordered_map<int, std::vector<size_t>> facts_by_symbol_;
  mutable size_t indexed_facts_ = 0;
  /// How many symbols the inputs' shapes have, once that has been asked.
  std::optional<int> input_symbols_;
};

/// Whether too many of the sizes are sums to multiply out, as strides do: each doubles the terms.
bool has_many_sums(const Shape& shape);

/// The element of a value that is one constant throughout.
std::optional<double> splat_of(Value value);
/// The elements of a small float tensor of fixed shape, truncated, if they are exactly sizes.
std::optional<Shape> truncated_sizes(Builder& b, Value value);
/// What a chain of views looks at.
Value without_views(Value value);
/// Whether it is a Cast within a node's formula, and not a Cast node of the model's.
bool is_implied_cast(Value value);
/// What a Broadcast spreads; any other value itself.
Value before_broadcast(Value value);

/// `first` up to, but without, `last`.
Axes axes_between(int64_t first, int64_t last);
inline Axes identity_axes(int64_t rank) { return axes_between(0, rank); }
Axes inverse(const Axes& perm);

}  // namespace burnish
