// Tensors made from attributes and sizes.
#include "onnx/arguments.h"

namespace burnish::onnx {
namespace {

Outputs constant(Node& node, Builder& b) {
  if (auto tensor = node.take_optional<Tensor>("value")) return b.constant(std::move(*tensor));
  if (auto sparse = node.take_optional<Tensor>("sparse_value")) return b.constant(*sparse);
  if (const auto number = node.take_optional<int64_t>("value_int")) return b.size(*number);
  if (const auto list = node.take_optional<Axes>("value_ints")) {
    return b.constant(Tensor::vector(*list));
  }
  if (const auto number = node.take_optional<float>("value_float")) {
    return b.scalar(DataType::f32, *number);
  }
  if (const auto list = node.take_optional<std::vector<float>>("value_floats")) {
    return float_constants(b, *list);
  }
  if (const auto left = node.unconsumed_attributes(); !left.empty()) {
    throw Error(text("its attribute '{}' is not supported", left[0]), "use a numeric constant");
  }
  throw Error("it has no value");
}

Outputs constant_of_shape(Node& node, Builder& b) {
  const Tensor value = node.take("value", Tensor::scalar(DataType::f32, {.f = 0}));
  require_count(value.count(), 1, "value");
  return b.broadcast_to(b.constant(value.reshaped({})),
                        read_list(node, b, node.input(0), kNatural));
}

Size range_length(const Expr& start, const Expr& limit, const Expr& delta) {
  Builder& b = start.builder();
  if (is_float(start.element())) {
    const Expr steps = ((limit - start).to(DataType::f64) / delta.to(DataType::f64));
    return b.read_sizes(steps.apply(Fn::ceil).to(DataType::i64).at_least(0), kNatural)[0];
  }
  const Expr step = delta.to(DataType::i64);
  const Expr distance = limit.to(DataType::i64) - start.to(DataType::i64);
  const Expr stride = step.apply(Fn::abs);
  const Expr span = where(step < 0, -distance, distance).at_least(0);
  return b.read_sizes((span + (stride - 1)) / stride, kNatural)[0];
}

Outputs range(Node& node, Builder& b) {
  const DataType stash = take_type(node, "stash_type", DataType::f32);
  const auto argument = [&](size_t position) {
    const Expr x = scalar_input(node, b, position);
    const bool is_half = is_float(x.element()) && bit_width(x.element()) == 16;
    return is_half && stash == DataType::f64 ? x.to(stash) : x.widened();
  };
  if (!is_float(stash)) throw Error("its attribute 'stash_type' is not a float type");
  const Expr start = argument(0);
  const Expr delta = argument(2);
  if (splat_of(delta) == 0) throw Error("its delta is 0");
  const Size length = b.abbreviated(range_length(start, argument(1), delta));
  return (positions(b, length).to(start.element()) * delta + start).to(node.input(0).element());
}

Outputs eye_like(Node& node, Builder& b) {
  const Expr x = input(node, b, 0, 2);
  // Each row is a copy from one strip, which has a value for each diagonal.
  const Expr diagonals = positions(b, x.dim(0) + x.dim(1)) - x.dim(0);
  const Expr strip =
      diagonals.equals(node.take("k", int64_t{0})).to(take_type(node, "dtype", x.element()));
  return strip.taken(0, positions(b, x.dim(1), 1, 2) - positions(b, x.dim(0), 0, 2) + x.dim(0));
}

}  // namespace

const OperatorTable kGeneratorOperators = {
    {"Constant", 1, constant},
    {"ConstantOfShape", 9, constant_of_shape},
    {"EyeLike", 9, eye_like},
    {"Range", 11, range},
};

}  // namespace burnish::onnx
