#include "onnx/arguments.h"

#include <algorithm>

#include "onnx/scope.h"
#include "support/limits.h"

namespace burnish::onnx {

Expr input(Node& node, Builder& b, size_t position) { return {b, node.input(position)}; }

Expr input(Node& node, Builder& b, size_t position, int64_t rank) {
  const Expr x = input(node, b, position);
  if (x.rank() != rank) {
    throw Error(text("its input {} has rank {}, but needs rank {}", position, x.rank(), rank));
  }
  return x;
}

Expr input_from_rank(Node& node, Builder& b, size_t position, int64_t rank) {
  const Expr x = input(node, b, position);
  if (x.rank() < rank) {
    throw Error(text("its input {} has rank {}, but needs {} or more", position, x.rank(), rank));
  }
  return x;
}

Expr shaped_input(Node& node, Builder& b, size_t position, const Shape& shape,
                  std::string_view what) {
  const Expr x = input(node, b, position, std::ssize(shape));
  require_same_sizes(x, shape, what);
  return x;
}

std::optional<Expr> optional_input(Node& node, Builder& b, size_t position) {
  if (const auto value = node.optional_input(position)) return Expr(b, *value);
  return std::nullopt;
}

Expr scalar_input(Node& node, Builder& b, size_t position) {
  const Expr x = input(node, b, position);
  b.require_equal(element_count(x.shape()), 1,
                  text("the element counts of its input {} and of a scalar", position));
  return x.reshaped({});
}

Expr scalar_input(Node& node, Builder& b, size_t position, DataType type, double otherwise) {
  return node.optional_input(position) ? scalar_input(node, b, position).to(type)
                                       : literal(b, type, otherwise);
}

int64_t structural_length(Node& node, Builder& b, Value value, std::string_view what) {
  return structural(node, b, Shape{element_count(value.shape())},
                    text("the length of {}", what))[0];
}

Shape read_list(Node& node, Builder& b, Value value, Range range) {
  const int64_t length = structural_length(node, b, value, "a list of its sizes");
  // A list has at most two sizes for each axis, or else one for each output.
  if (length > static_cast<int64_t>(node.output_count())) limits::kRank.check(ceil_div(length, 2));
  Shape sizes = b.read_sizes(b.reshape(value, {length}), range);
  for (const Size& size : sizes) {
    if (range.min == -kUnbounded) break;
    if (size.is_constant() && size.constant_term() >= range.min) continue;
    b.require(size - range.min, "it was given the size {}, but needs at least {}",
              {size, range.min});
  }
  for (Size& size : sizes) size = b.abbreviated(size, Builder::kLongestSize);
  return sizes;
}

Size size_input(Node& node, Builder& b, size_t position, Range range) {
  return read_list(node, b, scalar_input(node, b, position), range)[0];
}

int64_t take_axis(Node& node, int64_t otherwise, int64_t rank) {
  return normalize_axis(node.take("axis", otherwise), rank);
}

Axes normalize_axes(Axes axes, int64_t rank) {
  limits::kRank.check(axes.size());
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  for (const int64_t axis : axes) {
    if (std::ranges::count(axes, axis) > 1) throw Error(text("it names axis {} twice", axis));
  }
  return axes;
}

std::optional<Axes> take_axes(Node& node, Builder& b, size_t position, int64_t moved) {
  if (node.opset() < moved) return node.take_optional<Axes>("axes");
  if (const auto axes = node.optional_input(position))
    return structural(node, b, *axes, "its axes");
  // Tools raise a model's opset without converting its nodes.
  auto left_behind = moved > 0 ? node.take_optional<Axes>("axes") : std::nullopt;
  if (left_behind) node.scope().repairs().note(Repair::moved_attribute, node.proto());
  return left_behind;
}

DataType take_type(Node& node, std::string_view name, DataType otherwise) {
  const int64_t number = node.take(name, int64_t{0});
  return number == 0 ? otherwise : element_type(number);
}

int64_t take_positive(Node& node, std::string_view name, std::optional<int64_t> otherwise) {
  const int64_t value = otherwise ? node.take(name, *otherwise) : node.take<int64_t>(name);
  if (value < 1) throw Error(text("its attribute '{}' is {}, but must be 1 or more", name, value));
  return value;
}

void require_count(size_t count, int64_t needed, std::string_view what) {
  if (static_cast<int64_t>(count) != needed) {
    throw Error(text("it has {} values for '{}', but needs {}", count, what, needed));
  }
}

void require_float(Value x) {
  if (!is_float(x.element())) throw Error(text("it is not defined on {}", name_of(x.element())));
}

void require_same_sizes(const Expr& x, const Shape& shape, std::string_view what, int64_t except) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis != except) x.builder().require_equal(x.dim(axis), shape[axis], what);
  }
}

Outputs standard_outputs(Node& node, Builder& b, std::string_view op_type,
                         std::vector<Value> inputs, std::vector<Attribute> attributes,
                         size_t output_count) {
  NodeProto proto{.op_type = op_type, .attributes = std::move(attributes)};
  proto.outputs.assign(output_count, "y");
  Node inner(proto, kNewestOpset, std::move(inputs), node.scope());
  return find_operator({{"", kNewestOpset}}, proto)->convert(inner, b);
}

Expr standard(Node& node, Builder& b, std::string_view op_type, std::vector<Value> inputs,
              std::vector<Attribute> attributes) {
  return {b, standard_outputs(node, b, op_type, std::move(inputs), std::move(attributes), 1)[0]};
}

Expr from_start(const Expr& indices, const Size& size) {
  if (!is_integer(indices.element())) throw Error("its indices are not integers");
  const Expr wide = indices.to(DataType::i64);
  if (is_any<Iota, ArgSort>(without_views(indices).op())) return wide;
  return where(wide < 0, wide + size, wide);
}

}  // namespace burnish::onnx
