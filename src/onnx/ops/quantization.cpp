// Quantization, as exact formulas.
#include <cmath>

#include "onnx/ops/geometry.h"
#include "onnx/scope.h"

namespace burnish::onnx {
namespace {

/// Whether scales and zero points are for the whole tensor, for each index of an axis, or for
/// blocks.
struct Granularity {
  explicit Granularity(Node& node)
      : axis(node.take("axis", int64_t{1})), block(node.take("block_size", int64_t{0})) {
    if (block < 0) throw Error("its attribute 'block_size' is negative");
  }

  Expr fit(const Expr& parameter, const Expr& x) const {
    Builder& b = x.builder();
    if (element_count(parameter.shape()) == 1) return parameter.reshaped({});
    const int64_t along = normalize_axis(axis, x.rank());
    if (block == 0) {
      if (parameter.rank() != 1)
        throw Error("its scale or zero point has several axes, but no blocks");
      return parameter.along(along, x.rank()).spread(x.shape());
    }
    if (parameter.rank() != x.rank()) throw Error("its blocks and its input differ in rank");
    b.require_equal(parameter.dim(along), ceil_div(x.dim(along), block), "the numbers of blocks");
    return repeated(parameter, along, block).sliced(along, 0, x.dim(along)).spread(x.shape());
  }

  int64_t axis;
  int64_t block;
};

/// Calibration gives a scale of 0 to a channel that holds only zeros. Passes divide by scales, so
/// such a channel gets a scale of 1 and is zeroed instead.
struct CheckedScale {
  Expr scale;
  std::optional<Expr> is_dead;
};

CheckedScale checked_scale(Node& node, const Granularity& granularity, const Expr& x) {
  Builder& b = x.builder();
  const Expr scale = input(node, b, 1);
  const auto* vector = scale.rank() == 1 ? scale.as<Constant>() : nullptr;
  const auto known = vector != nullptr ? vector->value : b.known(scale);
  bool has_zero = false;
  for (int64_t i = 0; known && i < known->count(); ++i) {
    const double value = known->number(i);
    has_zero = has_zero || value == 0;
    if (std::isfinite(value)) continue;
    throw Error(
        text("its scale is {}{}", value, known->count() > 1 ? text(" at position {}", i) : ""),
        "quantize the model again: every scale must be finite");
  }
  if (!has_zero) return {granularity.fit(scale, x), std::nullopt};
  node.scope().repairs().note(Repair::zero_scale, node.proto());
  const Expr is_dead = scale.widened().equals(0);
  return {granularity.fit(where(is_dead, 1, scale), x), granularity.fit(is_dead, x)};
}

Expr round_to(const Expr& scaled, const Expr& zero_point, DataType type) {
  const Expr whole = scaled.apply(Fn::round);
  return saturate(splat_of(zero_point) == 0 ? whole : whole + zero_point.to(whole.element()), type);
}

Expr centred(const Expr& x, const Expr& zero_point, DataType type) {
  const auto known = x.builder().known(without_views(zero_point));
  bool zero = known.has_value();
  for (int64_t i = 0; zero && i < known->count(); ++i) zero = known->number(i) == 0;
  return zero ? x.to(type) : x.to(type) - zero_point.to(type);
}

Outputs quantize(Node& node, Builder& b) {
  Expr x = input(node, b, 0);
  const Granularity granularity(node);
  const auto [scale, is_dead] = checked_scale(node, granularity, x);
  if (is_dead) x = where(*is_dead, 0, x);
  const auto given = optional_input(node, b, 2);
  const DataType type = take_type(node, "output_dtype", given ? given->element() : DataType::u8);
  if (given && given->element() != type) {
    throw Error("its attribute 'output_dtype' is not the type of its zero point");
  }
  const Expr zero_point = given ? granularity.fit(*given, x) : literal(b, type, 0);
  const bool plain_scale = is_float(scale.element()) && bit_width(scale.element()) > 8;
  const DataType precision =
      take_type(node, "precision", plain_scale ? scale.element() : DataType::f32);
  const Expr scaled = (x.to(precision) / scale.to(precision)).widened();
  const bool saturates = node.take("saturate", true);
  if (!is_float(type)) return round_to(scaled, zero_point, type);
  // Adding a zero point of 0 would lose the sign of a zero, and only f4 and f6 have another.
  const Expr shifted = bit_width(type) < 8 ? scaled + zero_point.to(scaled.element()) : scaled;
  return saturates ? saturate(shifted, type) : shifted.to(type);
}

Outputs dequantize(Node& node, Builder& b) {
  Expr x = input(node, b, 0);
  const Granularity granularity(node);
  const auto [scale, is_dead] = checked_scale(node, granularity, x);
  const DataType type = take_type(
      node, "output_dtype", scale.element() == DataType::f8e8m0 ? DataType::f32 : scale.element());
  const auto zero_point = optional_input(node, b, 2);
  if (is_dead) {
    x = where(*is_dead, zero_point ? granularity.fit(*zero_point, x) : literal(b, x.element(), 0),
              x);
  }
  const Expr steps =
      zero_point ? centred(x, granularity.fit(*zero_point, x), DataType::f32) : x.to(DataType::f32);
  return (steps * scale.to(DataType::f32)).to(type);
}

Outputs dynamic_quantize(Node& node, Builder& b) {
  const Expr x = input(node, b, 0);
  const Expr low = x.flattened().reduced(Fn::min, {0}).at_most(0).reshaped({});
  const Expr high = x.flattened().reduced(Fn::max, {0}).at_least(0).reshaped({});
  const Expr scale = where(high.equals(low), 1, (high - low) / 255);
  const Expr zero_point = (-low / scale).clamped(0, 255).apply(Fn::round).to(DataType::u8);
  return {round_to(x / scale, zero_point, DataType::u8), scale, zero_point};
}

// A vector is laid along the axis that is `from_end` before the last.
Expr lined_up(const Expr& parameter, int64_t from_end) {
  if (element_count(parameter.shape()) == 1) return parameter.reshaped({});
  return parameter.rank() == 1 ? parameter.along(0, from_end + 1) : parameter;
}

Expr operand(Node& node, Builder& b, size_t position, size_t zero_position, int64_t from_end) {
  const Expr x = input(node, b, position);
  const DataType type = is_float(x.element()) ? DataType::f32 : DataType::i32;
  const auto zero_point = optional_input(node, b, zero_position);
  return zero_point ? centred(x, lined_up(*zero_point, from_end).spread(x.shape()), type)
                    : x.to(type);
}

Expr scale_input(Node& node, Builder& b, size_t position, int64_t from_end) {
  return lined_up(input(node, b, position), from_end).to(DataType::f32);
}

// `from_end` places a scale of the left operand or of the result.
Expr requantize(Node& node, const Expr& sums, int64_t from_end) {
  Builder& b = sums.builder();
  const Expr factor = scale_input(node, b, 1, from_end) * scale_input(node, b, 4, 0) /
                      scale_input(node, b, 6, from_end);
  const Expr zero_point = lined_up(input(node, b, 7), from_end);
  const Expr scaled = sums.to(DataType::f32) * factor.spread(sums.shape());
  if (!is_float(zero_point.element())) return round_to(scaled, zero_point, zero_point.element());
  return saturate(scaled + zero_point.to(DataType::f32), zero_point.element());
}

Outputs matmul_integer(Node& node, Builder& b) {
  return b.matmul(operand(node, b, 0, 2, 1), operand(node, b, 1, 3, 0));
}

Outputs qlinear_matmul(Node& node, Builder& b) {
  const Expr left = operand(node, b, 0, 2, 1);
  const Expr right = operand(node, b, 3, 5, 0);
  const DataType type = left.element() == right.element() ? left.element() : DataType::f32;
  return requantize(node, {b, b.matmul(left.to(type), right.to(type))}, 1);
}

Outputs conv_integer(Node& node, Builder& b) {
  const int64_t last = input_from_rank(node, b, 0, 3).rank() - 1;
  return convolve(node, operand(node, b, 0, 2, last - 1), operand(node, b, 1, 3, last))
      .moved(last, 1);
}

Outputs qlinear_conv(Node& node, Builder& b) {
  const int64_t last = input_from_rank(node, b, 0, 3).rank() - 1;
  Expr sums = convolve(node, operand(node, b, 0, 2, last - 1), operand(node, b, 3, 5, last));
  if (const auto bias = optional_input(node, b, 8)) sums = sums + bias->spread(sums.shape());
  return requantize(node, sums, 0).moved(last, 1);
}

}  // namespace

const OperatorTable kQuantizationOperators = {
    {"ConvInteger", 10, conv_integer},
    {"DequantizeLinear", 10, dequantize},
    {"DynamicQuantizeLinear", 11, dynamic_quantize},
    {"MatMulInteger", 10, matmul_integer},
    {"QLinearConv", 10, qlinear_conv},
    {"QLinearMatMul", 10, qlinear_matmul},
    {"QuantizeLinear", 10, quantize},
};

}  // namespace burnish::onnx
