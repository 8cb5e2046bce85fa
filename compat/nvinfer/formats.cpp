#include "formats.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "enum_names.h"

namespace burnish::compat {

TensorInfo with_model_shapes(TensorInfo info) {
  for (Dims* shape : {&info.shape, &info.range.min, &info.range.opt, &info.range.max})
    *shape = info.layout.model_shape(*shape);
  return info;
}

Format choose_format(nv::TensorFormats allowed, const std::string& tensor) {
  using enum nv::TensorFormat;
  allowed &= (bit_of(kDHWC) << 1U) - 1;
  allowed &= ~(bit_of(kDLA_LINEAR) | bit_of(kDLA_HWC4));
  if (allowed != 0) return static_cast<Format>(std::countr_zero(allowed));
  throw Error("tensor '" + tensor + "' is allowed no format that a GPU has",
              "allow one that is not the DLA's, as the mask 1 << format");
}

std::string describe_format(Format format, nv::DataType type) {
  const FormatInfo& info = info_of(format);
  const std::string lanes = std::to_string(info.lanes);
  const std::string element = type == nv::DataType::kFLOAT  ? "FP32"
                              : type == nv::DataType::kHALF ? "FP16"
                                                            : enum_name(type);
  const std::string order = info.channels_last ? "Channel major "
                            : info.lanes > 1   ? lanes + " wide channel vectorized row major "
                                               : "Row major linear ";
  const std::string padding =
      info.channels_last && info.lanes > 1 ? " where C % " + lanes + " == 0" : "";
  return order + element + " format" + padding + " (k" +
         enum_name(static_cast<nv::TensorFormat>(format)) + ")";
}

int32_t vectorized_axis(Format format, int32_t rank) {
  const FormatInfo& info = info_of(format);
  return info.lanes > 1 ? rank - info.spatial_axes - 1 : -1;
}

Dims strides_in(const Layout& layout, const Dims& shape) {
  const FormatInfo& info = info_of(layout.format);
  Dims strides = layout.buffer_shape(shape);
  if (info.lanes > 1) strides.back() /= info.lanes;
  int64_t stride = 1;
  for (auto axis = strides.rbegin(); axis != strides.rend(); ++axis) {
    const int64_t size = std::exchange(*axis, stride);
    stride = size < 0 || stride < 0 ? -1 : stride * size;
  }
  if (info.channels_last)
    std::rotate(strides.end() - info.spatial_axes - 1, strides.end() - 1, strides.end());
  strides.resize(shape.size());
  return strides;
}

}  // namespace burnish::compat
