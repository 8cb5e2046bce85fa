#include "ir/formats.h"

#include <algorithm>

namespace burnish {
namespace {

Size padded_channels(const FormatInfo& format, const Shape& in_model) {
  return ceil_div(in_model[channel_axis(format, in_model.size())], format.lanes) * format.lanes;
}

/// With the channels padded, and split into groups and lanes unless they all come last.
Shape before_moving(const FormatInfo& format, Shape shape) {
  if (format.lanes == 1) return shape;
  const auto axis = shape.begin() + channel_axis(format, shape.size());
  const Size groups = ceil_div(*axis, format.lanes);
  *axis = format.channels_last ? groups * format.lanes : groups;
  if (!format.channels_last) shape.insert(axis + 1, format.lanes);
  return shape;
}

/// The axis of `before_moving` that the buffer has last.
int64_t moved_axis(const FormatInfo& format, const Shape& in_model) {
  return channel_axis(format, in_model.size()) + (format.channels_last ? 0 : 1);
}

}  // namespace

int64_t channel_axis(const FormatInfo& format, size_t rank) {
  return static_cast<int64_t>(rank) - format.spatial_axes - 1;
}

Shape shape_of_buffer(Format format, const Shape& in_model) {
  if (format == Format::chw) return in_model;
  Shape shape = before_moving(info_of(format), in_model);
  const auto axis = shape.begin() + moved_axis(info_of(format), in_model);
  std::rotate(axis, axis + 1, shape.end());
  return shape;
}

Expr to_buffer(Format format, Expr x) {
  if (format == Format::chw) return x;
  const Shape in_model = x.builder().canonical(x.shape());
  const FormatInfo& info = info_of(format);
  if (info.lanes > 1) {
    const int64_t axis = channel_axis(info, in_model.size());
    x = x.padded(axis, 0, padded_channels(info, in_model) - in_model[axis], 0)
            .reshaped(before_moving(info, in_model));
  }
  return x.moved(moved_axis(info, in_model), x.rank() - 1);
}

Expr from_buffer(Format format, const Expr& buffer, const Shape& in_model) {
  if (format == Format::chw) return buffer;
  const FormatInfo& info = info_of(format);
  const Expr moved = buffer.moved(buffer.rank() - 1, moved_axis(info, in_model));
  if (info.lanes == 1) return moved;
  const int64_t axis = channel_axis(info, in_model.size());
  Shape padded = in_model;
  padded[axis] = padded_channels(info, in_model);
  return moved.reshaped(padded).sliced(axis, 0, in_model[axis]);
}

}  // namespace burnish
