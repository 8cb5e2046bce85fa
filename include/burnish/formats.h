// How an engine's inputs and outputs lie in the caller's buffers.
#pragma once

#include "burnish/types.h"

namespace burnish {

/// Named and numbered as in TensorRT. The letters are the last axes, from the outermost. `hwc8`
/// pads the channels to a multiple of 8, and `chw4` has a further, innermost axis of 4 channels.
enum class Format : uint8_t {
  chw = 0,
  chw2 = 1,
  hwc8 = 2,
  chw4 = 3,
  chw16 = 4,
  chw32 = 5,
  dhwc8 = 6,
  cdhw32 = 7,
  hwc = 8,
  hwc16 = 11,
  dhwc = 12,
};

struct FormatInfo {
  Format format = Format::chw;
  std::string_view name;
  /// How many axes follow the channels in the model's tensor.
  int spatial_axes = 0;
  /// The channels are padded to a multiple of this.
  int lanes = 1;
  /// Otherwise only the lanes come last.
  bool channels_last = false;
};

/// Throws an Error for a number that is no format.
BURNISH_API const FormatInfo& info_of(Format format);
/// Throws an Error that lists the names.
BURNISH_API Format format_named(std::string_view name);

/// How the buffer of an input or output differs from the model's tensor.
struct BURNISH_API Layout {
  Format format = Format::chw;
  /// The model's, if the format pads them.
  int64_t channels = 0;
  /// If it is not 0, the buffer is int8 and the model's values are its elements times this.
  float scale = 0;

  /// These keep -1 for a size that is not fixed, and throw an Error if the shape does not fit.
  Dims buffer_shape(const Dims& in_model) const;
  Dims model_shape(const Dims& of_buffer) const;

  bool operator==(const Layout&) const = default;
};

}  // namespace burnish
