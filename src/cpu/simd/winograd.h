// The transforms of Winograd's F(4x4, 3x3), which finds 4 by 4 results of a 3 by 3 convolution from
// 36 products in place of 144. Vectors run over channels, and pitches are in elements.
#pragma once

#include "cpu/simd/instruction_set.h"

namespace burnish::cpu {

struct WinogradRoutines {
  static constexpr int64_t kTaps = 3;
  static constexpr int64_t kResults = 4;
  static constexpr int64_t kPoints = 6;

  /// From a patch of 6 by 6 pixels. Each point's channels are padded to whole vectors.
  void (*input)(const float* const* pixels, int64_t channels, float* out, int64_t point_pitch);
  /// One row of points from the 3 by 3 taps. `count` is whole vectors.
  void (*weights)(const float* taps, int64_t tap_pitch, int64_t count, int64_t row, float* out,
                  int64_t point_pitch);
  /// To 4 by 4 pixels. Returns whether all are finite. `count` is whole vectors.
  bool (*output)(const float* points, int64_t point_pitch, int64_t count, float* out,
                 int64_t y_pitch, int64_t x_pitch);
};

const WinogradRoutines& winograd_routines(InstructionSet set);

}  // namespace burnish::cpu
