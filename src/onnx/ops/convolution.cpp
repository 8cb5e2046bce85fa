// Convolution. ONNX puts channels first and the primitive puts them last; the transposes between
// two convolutions cancel in fusion.
#include <array>

#include "onnx/operators.h"

namespace burnish::onnx {
namespace {

Axes take_per_axis(Node& node, std::string_view name, int64_t count, int64_t otherwise) {
  Axes values = node.take(name, Axes(count, otherwise));
  if (std::ssize(values) != count) {
    throw Error(text("its attribute '{}' has {} values, but needs {}", name, values.size(), count));
  }
  return values;
}

Conv take_geometry(Node& node, Value x, const Shape& window) {
  const auto axes = std::ssize(window);
  Conv conv{take_per_axis(node, "strides", axes, 1), take_per_axis(node, "dilations", axes, 1)};
  const Axes pads = take_per_axis(node, "pads", 2 * axes, 0);
  const auto mode = node.take_choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (int64_t i = 0; i < axes; ++i) {
    Size before = mode == "NOTSET" ? pads[i] : 0;
    Size after = mode == "NOTSET" ? pads[axes + i] : 0;
    if (mode.starts_with("SAME")) {
      const Size reach = (ceil_div(x.dim(i + 2), conv.strides[i]) - 1) * conv.strides[i] +
                         (window[i] - 1) * conv.dilations[i] + 1;
      const Size total = maximum(reach - x.dim(i + 2), 0);
      before = floor_div(total + (mode == "SAME_LOWER" ? 1 : 0), 2);
      after = total - before;
    }
    conv.pad_before.push_back(before);
    conv.pad_after.push_back(after);
  }
  return conv;
}

Outputs conv(Node& node, Builder& b) {
  const Value x = node.input(0);
  const Value filter = node.input(1);
  if (x.rank() < 3 || filter.rank() != x.rank()) throw Error("its input and filter differ in rank");
  const Shape window(filter.shape().begin() + 2, filter.shape().end());
  if (const auto declared = node.take_optional<Axes>("kernel_shape")) {
    if (declared->size() != window.size()) throw Error("its kernel_shape does not suit its filter");
    for (size_t i = 0; i < window.size(); ++i) {
      b.require_equal(window[i], (*declared)[i], "the filter's size and kernel_shape");
    }
  }
  Conv op = take_geometry(node, x, window);
  op.groups = node.take("group", int64_t{1});
  const int64_t last = x.rank() - 1;
  Value y = b.emit(op, {b.move_axis(x, 1, last), b.move_axis(filter, 1, last)});
  if (const auto bias = node.optional_input(2)) {
    y = b.add(y, b.broadcast_to(b.cast(*bias, y.element()), y.shape()));
  }
  return b.move_axis(b.cast(y, x.element()), last, 1);
}

Outputs max_pool(Node& node, Builder& b) {
  const Value x = node.input(0);
  const Shape window = to_shape(node.take<Axes>("kernel_shape"));
  if (node.take("ceil_mode", false)) throw Error("ceil_mode is not supported");
  Conv geometry = take_geometry(node, x, window);
  Axes axes;
  Axes window_axes;
  for (int64_t i = 2; i < x.rank(); ++i) {
    axes.push_back(i);
    window_axes.push_back(x.rank() + i - 2);
  }
  geometry.pad_before.insert(geometry.pad_before.begin(), 2, 0);
  geometry.pad_after.insert(geometry.pad_after.begin(), 2, 0);
  const Value lowest = b.constant(Tensor::scalar(x.element(), identity_of(Fn::max, x.element())));
  const Value padded = b.emit(Pad{geometry.pad_before, geometry.pad_after}, {x, lowest});
  const Value windows =
      b.emit(Window{axes, window, geometry.strides, geometry.dilations}, {padded});
  return b.reshape(b.reduce(Fn::max, windows, window_axes),
                   {windows.shape().begin(), windows.shape().begin() + x.rank()});
}

Outputs global_average_pool(Node& node, Builder& b) {
  const Value x = node.input(0);
  Axes axes = identity_axes(x.rank());
  axes.erase(axes.begin(), axes.begin() + 2);
  return b.div(b.reduce(Fn::add, x, axes),
               b.cast(b.size(element_count(std::span(x.shape()).subspan(2))), x.element()));
}

Outputs flatten(Node& node, Builder& b) {
  const std::span<const Size> shape = node.input(0).shape();
  const int64_t axis = normalize_axis(node.take("axis", int64_t{1}), std::ssize(shape));
  return b.reshape(node.input(0),
                   {element_count(shape.first(axis)), element_count(shape.subspan(axis))});
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Conv", 1, conv},
    {"Flatten", 1, flatten},
    {"GlobalAveragePool", 1, global_average_pool},
    {"MaxPool", 1, max_pool},
});

}  // namespace

std::span<const Operator> convolution_operators() { return kOperators; }

}  // namespace burnish::onnx
