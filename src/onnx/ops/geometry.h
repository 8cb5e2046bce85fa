// The strides, dilations and padding of convolutions and pools.
#pragma once

#include "onnx/arguments.h"

namespace burnish::onnx {

/// A list attribute of `count` values, none below `least`, which is also their default.
Axes take_per_axis(Node& node, std::string_view name, int64_t count, int64_t least);

/// The spatial sizes of a filter that has its channels first, checked against `kernel_shape`.
Shape take_window(Node& node, const Expr& filter);

/// Takes `strides`, `dilations`, `pads` and `auto_pad`, for windows that slide over `image`.
Conv take_geometry(Node& node, const Shape& image, const Shape& window);

/// How far a dilated window reaches.
inline Size reach_of(const Size& window, int64_t dilation) { return (window - 1) * dilation + 1; }

/// A convolution by the node's attributes. Its operands have their channels first, and its result,
/// of `accumulator_type`, has them last.
Expr convolve(Node& node, const Expr& x, const Expr& filter);

}  // namespace burnish::onnx
