// The typing rules of the primitives. A model's faults surface here, so each has a plain message.
#include <algorithm>

#include "ir/composites/recurrence.h"
#include "ir/graph.h"
#include "support/error.h"

namespace burnish {
namespace {

void expect(bool condition, std::string_view problem) {
  if (!condition) throw Error(std::string(problem));
}

class Inference {
 public:
  Inference(std::span<const Value> operands, const SizeRequirement& require_equal)
      : in_(operands), require_equal_(require_equal) {}

  Type operator()(const Constant& op) const { return {op.value.type(), to_shape(op.value.dims())}; }
  Type operator()(const Sizes& op) const { return {op.type, to_shape(op.dims)}; }
  Type operator()(const Iota& op) const { return {DataType::i64, op.shape}; }
  Type operator()(const Cast& op) const { return {op.to, x().shape()}; }
  Type operator()(const Stored& /*op*/) const { return x().type(); }
  Type operator()(const Scan& op) const { return row_wise(op.fn, x().element(), x().dim(-1)); }

  Type operator()(const ArgSort& op) const { return row_wise(Fn::less, DataType::i64, op.count); }

  Type operator()(const Narrow& /*op*/) const {
    expect(x().element() == DataType::f32, "only f32 is narrowed");
    return {DataType::f16, x().shape()};
  }

  Type operator()(const Bitcast& op) const {
    expect(bit_width(op.to) == bit_width(x().element()), "the two types differ in width");
    return {op.to, x().shape()};
  }

  Type operator()(const Map& op) const {
    ensure(std::ssize(in_) == arity(op.fn), "wrong number of operands");
    const bool selects = op.fn == Fn::select;
    expect(!selects || x().element() == DataType::boolean, "its condition is not boolean");
    same_element(in_.subspan(selects ? 1 : 0));
    defined_on(op.fn, in_.back().element());
    for (const Value operand : in_) same_shape(x().shape(), operand.shape(), "operand sizes");
    return {is_comparison(op.fn) ? DataType::boolean : in_.back().element(), x().shape()};
  }

  Type operator()(const Reshape& op) const {
    require_equal_(element_count(x().shape()), element_count(op.shape),
                   "the element counts before and after reshaping");
    return with_shape(op.shape);
  }

  Type operator()(const Transpose& op) const {
    Axes sorted = op.perm;
    std::ranges::sort(sorted);
    rising_axes(sorted);
    one_per_axis(op.perm.size());
    return with_shape(permuted(x().shape(), op.perm));
  }

  Type operator()(const Broadcast& op) const {
    one_per_axis(op.shape.size());
    return with_shape(op.shape);
  }

  Type operator()(const Slice& op) const {
    for (const Shape* list : {&op.starts, &op.steps, &op.shape}) one_per_axis(list->size());
    return with_shape(op.shape);
  }

  Type operator()(const Pad& op) const {
    one_per_axis(op.before.size());
    one_per_axis(op.after.size());
    same_element(in_);
    expect(in_[1].rank() == 0, "its fill value is not a scalar");
    Shape shape = x().shape();
    for (size_t i = 0; i < shape.size(); ++i) shape[i] = op.before[i] + shape[i] + op.after[i];
    return with_shape(shape);
  }

  Type operator()(const Concat& op) const {
    same_element(in_);
    rising_axes({op.axis});
    Shape shape = x().shape();
    for (const Value part : in_.subspan(1)) {
      Shape others = part.shape();
      one_per_axis(others.size());
      shape[op.axis] = shape[op.axis] + others[op.axis];
      others[op.axis] = shape[op.axis];
      same_shape(shape, others, "the sizes of the joined tensors");
    }
    return with_shape(shape);
  }

  Type operator()(const Window& op) const {
    rising_axes(op.axes);
    Shape shape = x().shape();
    for (size_t i = 0; i < op.axes.size(); ++i) {
      Size& size = shape[op.axes[i]];
      size = window_count(size, op.sizes[i], op.strides[i], op.dilations[i]);
    }
    return with_shape(joined(shape, op.sizes));
  }

  Type operator()(const Gather& op) const {
    indexing(op.from, in_[1].shape(), in_.subspan(1));
    return with_shape(in_[1].shape());
  }

  Type operator()(const Scatter& op) const {
    same_element(in_.first(2));
    defined_on(op.combine, x().element());
    indexing(op.from, in_[1].shape(), in_.subspan(2));
    return x().type();
  }

  Type operator()(const Reduce& op) const {
    rising_axes(op.axes);
    defined_on(op.fn, x().element());
    Shape shape = x().shape();
    for (const int64_t axis : op.axes) shape[axis] = 1;
    return with_shape(shape);
  }

  Type operator()(const Softmax& op) const {
    rising_axes({op.axis});
    defined_on(Fn::exp, x().element());
    return x().type();
  }

  Type operator()(const MatMul& /*op*/) const {
    may_be_multiplied();
    defined_on(Fn::mul, x().element());
    same_batch(in_[1]);
    require_equal_(x().dim(-1), in_[1].dim(-2), "the inner sizes of the matrices");
    Shape shape = x().shape();
    shape.back() = in_[1].dim(-1);
    return {accumulator_type(x().element()), shape};
  }

  Type operator()(const PackedMatMul& op) const {
    expect(op.bits == 4 || op.bits == 8, "its codes do not have 4 or 8 bits");
    expect(in_.size() <= 4 && std::ranges::all_of(in_, [](Value v) { return v.rank() == 2; }),
           "its operands are not three or four matrices");
    expect(compute_type(x().element()) == DataType::f32 && in_[1].element() == DataType::u8 &&
               is_float(in_[2].element()),
           "its operands do not have the types that it needs");
    const int64_t depth = x().dim(1).constant().value_or(0);
    const int64_t blocks = in_[2].dim(1).constant().value_or(0);
    expect(depth > 0 && blocks > 0 && depth % op.kGroup == 0 &&
               (depth == blocks * 16 || depth % (blocks * op.kGroup) == 0),
           "its sums are not of whole blocks");
    require_equal_(in_[1].dim(1) * op.codes_per_byte(), depth, "the inner sizes of the matrices");
    for (const Value parameter : in_.subspan(2))
      same_shape(parameter.shape(), Shape{in_[1].dim(0), blocks}, "the numbers of blocks");
    return {DataType::f32, {x().dim(0), in_[1].dim(0)}};
  }

  Type operator()(const Conv& op) const {
    may_be_multiplied();
    defined_on(Fn::mul, x().element());
    const Value filter = in_[1];
    expect(x().rank() >= 3 && filter.rank() == x().rank(), "its input and filter differ in rank");
    for (const size_t count :
         {op.strides.size(), op.dilations.size(), op.pad_before.size(), op.pad_after.size()}) {
      one_per_axis(count + 2);
    }
    expect(op.groups >= 1, "its number of groups is not positive");
    require_equal_(x().dim(-1), filter.dim(-1) * op.groups, "the input's and filter's channels");
    require_equal_(filter.dim(0), floor_div(filter.dim(0), op.groups) * op.groups,
                   "the output channels and their whole groups");
    Shape shape = x().shape();
    for (int64_t i = 0; i < std::ssize(op.strides); ++i) {
      shape[i + 1] = window_count(op.pad_before[i] + shape[i + 1] + op.pad_after[i],
                                  filter.dim(i + 1), op.strides[i], op.dilations[i]);
    }
    shape.back() = filter.dim(0);
    return {accumulator_type(x().element()), shape};
  }

  Type operator()(const Attention& /*op*/) const {
    same_element(in_.first(x().element() == DataType::f8e4m3 ? 2 : 3));
    for (const Value operand : in_) same_batch(operand);
    require_equal_(x().dim(-1), in_[1].dim(-1), "the head sizes of queries and keys");
    require_equal_(in_[1].dim(-2), in_[2].dim(-2), "the numbers of keys and values");
    Shape shape = x().shape();
    shape.back() = in_[2].dim(-1);
    return {DataType::f32, shape};
  }

  Type operator()(const Compact& op) const {
    expect(x().element() == DataType::boolean && x().rank() == 1, "its mask is no boolean vector");
    return {DataType::i64, {op.count}};
  }

  Type operator()(const Suppress& op) const {
    wide_floats(in_);
    expect(x().rank() == 3 && in_[1].rank() == 3, "its boxes or scores do not have rank 3");
    for (const Value limit : in_.subspan(2)) expect(limit.rank() == 0, "a threshold is no scalar");
    require_equal_(x().dim(0), in_[1].dim(0), "the batch sizes");
    require_equal_(x().dim(1), in_[1].dim(2), "the numbers of boxes and of scores");
    expect(!op.ranked || !op.centred, "ranked boxes cannot be centred");
    if (!op.ranked || x().dim(2) != 5) require_equal_(x().dim(2), 4, "the length of a box and 4");
    return {DataType::i64, {in_[1].dim(0), in_[1].dim(1), op.count}};
  }

  Type operator()(const Fourier& /*op*/) const {
    expect(x().element() == DataType::f64 && x().rank() == 3, "its signal is not f64 of rank 3");
    return with_shape({x().dim(0), x().dim(1), 2});
  }

  Type operator()(const Triangles& op) const {
    expect(x().element() == DataType::i64 && x().rank() == 1, "its edges are no i64 vector");
    expect(op.to == DataType::f32 || op.to == DataType::f64, "its result is neither f32 nor f64");
    return {op.to, {op.rows, x().dim(0) - 2}};
  }

  Type operator()(const RoiAlign& op) const {
    wide_floats(in_.first(2));
    expect(x().rank() == 4 && in_[1].rank() == 2 && in_[2].rank() == 1 && op.bins.size() == 2 &&
               in_[2].element() == DataType::i64,
           "its operands do not have the ranks and types that it needs");
    require_equal_(in_[1].dim(1), 4, "the length of a region and 4");
    require_equal_(in_[1].dim(0), in_[2].dim(0), "the numbers of regions and of batch indices");
    return with_shape({in_[1].dim(0), op.bins[0], op.bins[1], x().dim(3)});
  }

  Type operator()(const Pooling& op) const {
    const size_t axes = op.window.size();
    const bool is_byte = x().element() == DataType::i8 || x().element() == DataType::u8;
    expect(x().element() == DataType::f32 ? op.fn == Fn::add || op.fn == Fn::max
                                          : is_byte && op.fn == Fn::max,
           "it pools only f32 by add or max, and bytes by max");
    expect(axes > 0 && op.first >= 0 && op.first + std::ssize(op.window) <= x().rank() &&
               op.strides.size() == axes && op.dilations.size() == axes &&
               op.pad_before.size() == axes && op.pad_after.size() == axes,
           "its attributes do not suit its input's rank");
    Shape shape = x().shape();
    for (size_t i = 0; i < axes; ++i) {
      Size& size = shape[op.first + i];
      size = window_count(op.pad_before[i] + size + op.pad_after[i], op.window[i], op.strides[i],
                          op.dilations[i]);
    }
    return with_shape(shape);
  }

  Type operator()(const Recurrence& op) const {
    const RecurrenceForm form(op);
    expect(in_.size() == form.operands && in_[1].rank() == 3 && in_[2].rank() == 4,
           "its operands do not have the number and ranks that it needs");
    const int64_t directions = form.directions;
    const auto is_known = [](int64_t kind) {
      return kind >= 0 && kind < std::ssize(kActivationKinds);
    };
    expect((directions == 1 || directions == 2) &&
               std::ssize(op.activations) == directions * form.functions &&
               op.parameters.count() == 2 * std::ssize(op.activations) &&
               std::ranges::all_of(op.activations, is_known),
           "its activations do not suit its directions");
    const Shape result{in_[2].dim(0) + form.states, in_[2].dim(1), directions, in_[1].dim(2)};
    const std::vector<Shape> shapes = form.operand_shapes(result);
    const DataType sums = accumulator_type(x().element());
    for (size_t i = 0; i < in_.size(); ++i) {
      const DataType needed = i < 2 ? x().element() : i == form.lengths ? DataType::i64 : sums;
      expect(is_float(sums) && in_[i].element() == needed, "an operand has the wrong type");
      same_shape(in_[i].shape(), shapes[i], "an operand's sizes and those that it needs");
    }
    return {sums, result};
  }

  template <class Untyped>
  Type operator()(const Untyped& /*op*/) const {
    internal_error(text("{} has no typing rule", Untyped::kName));
  }

 private:
  Value x() const { return in_[0]; }
  Type with_shape(Shape shape) const { return {x().element(), std::move(shape)}; }

  Type row_wise(Fn fn, DataType element, const Size& length) const {
    defined_on(fn, x().element());
    Shape shape = x().shape();
    shape.back() = length;
    return {element, shape};
  }

  static void defined_on(Fn fn, DataType type) {
    if (!accepts(fn, type))
      throw Error(text("{} is not defined on {}", name_of(fn), name_of(type)));
  }

  // The CPU's instruction for bytes takes an unsigned and a signed one.
  void may_be_multiplied() const {
    if (x().element() != DataType::u8 || in_[1].element() != DataType::i8) same_element(in_);
  }

  static void same_element(std::span<const Value> values) {
    for (const Value value : values) {
      if (value.element() != values[0].element()) {
        throw Error(text("its operands differ in type: {} and {}", name_of(values[0].element()),
                         name_of(value.element())));
      }
    }
  }

  static void wide_floats(std::span<const Value> values) {
    same_element(values);
    const DataType type = values[0].element();
    expect(type == DataType::f32 || type == DataType::f64, "its operands are not floats");
  }

  void same_shape(std::span<const Size> a, std::span<const Size> b, std::string_view what) const {
    expect(a.size() == b.size(), "its operands differ in rank");
    for (size_t i = 0; i < a.size(); ++i) require_equal_(a[i], b[i], what);
  }

  void same_batch(Value other) const {
    expect(x().rank() >= 2 && other.rank() >= 2, "an operand is not a matrix");
    same_shape(std::span(x().shape()).first(x().rank() - 2),
               std::span(other.shape()).first(other.rank() - 2), "the batch sizes");
  }

  void one_per_axis(size_t count) const {
    expect(count == x().shape().size(), "its attributes or operands do not suit its input's rank");
  }

  void rising_axes(const Axes& axes) const {
    int64_t previous = -1;
    for (const int64_t axis : axes) {
      expect(axis > previous && axis < x().rank(), "an axis is repeated or out of range");
      previous = axis;
    }
  }

  void indexing(const Axes& from, const Shape& shape, std::span<const Value> indices) const {
    one_per_axis(from.size());
    ensure(std::ranges::count(from, kIndexed) == std::ssize(indices), "wrong number of indices");
    for (const int64_t axis : from) ensure(axis < std::ssize(shape), "no such axis");
    for (const Value index : indices) {
      ensure(index.element() == DataType::i64, "indices must be i64");
      same_shape(shape, index.shape(), "the sizes of the indices and what they address");
    }
  }

  std::span<const Value> in_;
  const SizeRequirement& require_equal_;
};

std::vector<Type> plugin_results(const PluginCall& call) {
  expect(call.types.size() == call.ranks.size(), "its types and ranks differ in number");
  std::vector<Type> results;
  auto size = call.sizes.begin();
  for (const int64_t rank : call.ranks) {
    const auto element = data_type_numbered(call.types[results.size()]);
    if (!element || rank < 0 || rank > call.sizes.end() - size) throw Error("a result has no type");
    results.push_back({*element, Shape(size, size + rank)});
    size += rank;
  }
  return results;
}

}  // namespace

Size window_count(const Size& extent, const Size& window, int64_t stride, int64_t dilation) {
  expect(stride >= 1 && dilation >= 1, "a stride or a dilation is not positive");
  expect(window.range().max >= 1, "its window is empty");
  return floor_div(extent - (window - 1) * dilation - 1, stride) + 1;
}

std::vector<Type> infer_types(const Op& op, std::span<const Value> operands,
                              const SizeRequirement& require_equal) {
  if (is_any<ReadSize, Check>(op)) return {};
  if (const auto* call = std::get_if<PluginCall>(&op)) return plugin_results(*call);
  if (is_any<Scan, ArgSort>(op)) expect(operands[0].rank() > 0, "its input is a scalar");
  return {std::visit(Inference(operands, require_equal), op)};
}

}  // namespace burnish
