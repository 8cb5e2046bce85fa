#include <algorithm>
#include <array>

#include "burnish/formats.h"
#include "support/bytes.h"
#include "support/error.h"

namespace burnish {
namespace {

constexpr auto kFormats = std::to_array<FormatInfo>({
    {Format::chw, "chw"},
    {Format::chw2, "chw2", 2, 2},
    {Format::chw4, "chw4", 2, 4},
    {Format::chw16, "chw16", 2, 16},
    {Format::chw32, "chw32", 2, 32},
    {Format::cdhw32, "cdhw32", 3, 32},
    {Format::hwc, "hwc", 2, 1, true},
    {Format::hwc8, "hwc8", 2, 8, true},
    {Format::hwc16, "hwc16", 2, 16, true},
    {Format::dhwc, "dhwc", 3, 1, true},
    {Format::dhwc8, "dhwc8", 3, 8, true},
});

/// Where the model has its channels. `extra` is how many more axes `shape` has than the model's.
int64_t channel_axis(const FormatInfo& info, const Dims& shape, int extra = 0) {
  const int64_t axis = std::ssize(shape) - extra - info.spatial_axes - 1;
  if (axis >= 0) return axis;
  throw Error(
      text("the shape {} has too few axes for the format {}", format_dims(shape), info.name),
      "give one size for each axis");
}

}  // namespace

const FormatInfo& info_of(Format format) {
  const auto* found = std::ranges::find(kFormats, format, &FormatInfo::format);
  if (found != kFormats.end()) return *found;
  throw Error(text("there is no format numbered {}", static_cast<int>(format)));
}

Format format_named(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &FormatInfo::name);
  if (found != kFormats.end()) return found->format;
  throw Error(text("'{}' is not a format that inputs and outputs can be given", name),
              "choose from " + join(kFormats, ", ",
                                    [](const FormatInfo& each) { return std::string(each.name); }));
}

Dims Layout::buffer_shape(const Dims& in_model) const {
  if (format == Format::chw) return in_model;
  const FormatInfo& info = info_of(format);
  Dims shape = in_model;
  const auto axis = shape.begin() + channel_axis(info, shape);
  if (info.lanes > 1) {
    if (*axis != channels) {
      throw Error(text("the shape {} has {} channels, not {}", format_dims(shape), *axis, channels),
                  "give the model's number of channels");
    }
    *axis = ceil_div(channels, info.lanes) * (info.channels_last ? info.lanes : 1);
  }
  if (info.channels_last) {
    std::rotate(axis, axis + 1, shape.end());
  } else {
    shape.push_back(info.lanes);
  }
  return shape;
}

Dims Layout::model_shape(const Dims& of_buffer) const {
  if (format == Format::chw) return of_buffer;
  const FormatInfo& info = info_of(format);
  Dims shape = of_buffer;
  const int64_t axis = channel_axis(info, shape, info.channels_last ? 0 : 1);
  if (info.channels_last) {
    std::rotate(shape.begin() + axis, shape.end() - 1, shape.end());
  } else {
    shape.pop_back();
  }
  if (info.lanes > 1) shape[axis] = channels;
  return shape;
}

}  // namespace burnish
