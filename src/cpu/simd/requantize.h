// From a tile's integer sums to bytes, in one go.
#pragma once

#include "cpu/simd/routines.h"

namespace burnish::cpu {

/// The sums, less and plus their offsets, become x = sum * scales * scale + biases + bias. Then:
/// - if it rounds twice, x = round(clamp(x, first_low, first_high)) * gain + shift;
/// - x += residual * residual_scale;
/// - each output is round(clamp(x, low, high)) plus its zero.
struct RequantizingNumbers {
  float scale = 1;
  float bias = 0;
  bool rounds_twice = false;
  float first_low = 0;
  float first_high = 0;
  float gain = 1;
  float shift = 0;
  float residual_scale = 0;
  bool residual_is_signed = false;
  float low = 0;
  float high = 0;
  std::array<int32_t, 2> zeros{};
};

/// The arrays of a RequantizingNumbers' formula. Each but the first output may be absent.
template <class Array>
struct RequantizingArrays {
  /// By column: two of i32, and two of f32.
  Array less{};
  Array plus{};
  Array scales{};
  Array biases{};
  /// Of bytes.
  Array residual{};
  std::array<Array, 2> outputs{};
};

/// Where the sums lie in those arrays. The columns are whole vectors.
struct RequantizingTile {
  Rows sums;
  int64_t row = 0;
  int64_t column = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

using RequantizingRoutine = void (*)(const RequantizingNumbers&, const RequantizingArrays<Rows>&,
                                     const RequantizingTile&);
RequantizingRoutine requantizing_routine(InstructionSet set);

}  // namespace burnish::cpu
