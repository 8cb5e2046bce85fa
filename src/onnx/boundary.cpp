#include "onnx/boundary.h"

#include <cmath>

#include "ir/formats.h"
#include "onnx/ops/shared.h"
#include "support/error.h"

namespace burnish::onnx {

Boundary::Boundary(Side side, size_t count, const BuildOptions& options, bool in_float)
    : role_(side == Side::inputs ? "input" : "output"),
      count_(count),
      options_(options),
      types_(side == Side::inputs ? options.input_types : options.output_types),
      formats_(side == Side::inputs ? options.input_formats : options.output_formats),
      in_float_(in_float) {
  for (const auto& [given, kind] :
       {std::pair(types_.size(), "type"), std::pair(formats_.size(), "format")}) {
    if (given <= 1 || given == count || count == 0) continue;
    throw Error(
        text("{} {} {}s were given, but the model has {} {}s", given, role_, kind, count, role_),
        text("give one {} for all, or one for each", kind));
  }
}

DataType Boundary::next_type(DataType own) const {
  if (types_.empty()) return own;
  const bool is_for_all = types_.size() < count_;
  const DataType asked = types_[is_for_all ? 0 : layouts_.size()];
  const bool may_quantize = asked == DataType::i8 && (options_.int8 || options_.calibrating);
  if (is_float(asked) == is_float(own) || may_quantize) return asked;
  if (is_for_all) return own;
  throw Error(text("{} {} is {}, and cannot be made {}", role_, layouts_.size(), name_of(own),
                   name_of(asked)),
              asked == DataType::i8
                  ? "turn int8 on, and give a scale for the tensor"
                  : "give a float type for a float tensor, and an integer type for any other");
}

Format Boundary::next_format(const std::string& name, const Shape& shape) const {
  if (formats_.empty() || in_float_) return Format::chw;
  const bool is_for_all = formats_.size() < count_;
  const FormatInfo& format = info_of(formats_[is_for_all ? 0 : layouts_.size()]);
  if (format.format == Format::chw || channel_axis(format, shape.size()) >= 0) return format.format;
  if (is_for_all) return Format::chw;
  throw Error(text("{} '{}' has {} axes, and the format {} needs {} or more", role_, name,
                   shape.size(), format.name, format.spatial_axes + 1),
              "give it the format chw");
}

const Layout& Boundary::add_layout(const std::string& name, const Shape& shape, bool quantizes) {
  Layout layout{next_format(name, shape)};
  if (const FormatInfo& format = info_of(layout.format); format.lanes > 1) {
    const auto channels = shape[channel_axis(format, shape.size())].constant();
    if (!channels) {
      throw Error(text("the format {} pads the channels of {} '{}', whose number is not fixed",
                       format.name, role_, name),
                  "fix that size in the shapes, or choose chw or hwc");
    }
    layout.channels = *channels;
  }
  if (quantizes && !in_float_) {
    const auto scale = options_.scales.find(name);
    if (scale == options_.scales.end() || !std::isnormal(scale->second)) {
      throw Error(text("{} '{}' is to be int8, but has no scale", role_, name),
                  "calibrate with these types, or give a calibration cache or a dynamic range that "
                  "covers it");
    }
    layout.scale = scale->second;
  }
  return layouts_.emplace_back(layout);
}

Value Boundary::read(Input& input, DataType own, Builder& b) {
  const DataType type = next_type(own);
  const bool quantizes = is_float(own) && !is_float(type);
  const Shape in_model = input.shape;
  const Layout& layout = add_layout(input.name, in_model, quantizes);
  input.shape = shape_of_buffer(layout.format, in_model);
  const Value buffer = b.parameter({quantizes && in_float_ ? own : type, input.shape});
  Expr x = from_buffer(layout.format, {b, buffer}, in_model);
  if (layout.scale != 0) x = x.to(DataType::f32) * layout.scale;
  x = x.to(own);
  if (quantizes) quantized_.emplace(input.name, x);
  return x;
}

Value Boundary::write(const std::string& name, const Expr& output) {
  const DataType type = next_type(output.element());
  const bool quantizes = is_float(output.element()) && !is_float(type);
  const Shape shape =
      map_items(output.shape(), [&](const Size& size) { return output.builder().canonical(size); });
  const Layout& layout = add_layout(name, shape, quantizes);
  if (!quantizes) return to_buffer(layout.format, output.to(type));
  quantized_.emplace(name, output);
  if (in_float_) return output;
  return to_buffer(layout.format,
                   saturate((output.widened() / layout.scale).apply(Fn::round), type));
}

}  // namespace burnish::onnx
