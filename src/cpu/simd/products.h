// The innermost loops of matrix work: a few rows by a few vectors, summed in registers.
#pragma once

#include <array>
#include <limits>

#include "burnish/types.h"
#include "cpu/simd/instruction_set.h"

namespace burnish::cpu {

constexpr int64_t kProductRows = 6;

/// Pitches are in elements. Only whole vectors of `right`, `out` and the addends are touched.
struct ProductTile {
  /// For each segment, where each of kProductRows rows of the left operand starts.
  const float* const* left = nullptr;
  int64_t segments = 0;
  /// Which part of each segment is summed over. A depthwise tile takes columns from it instead.
  int64_t first = 0;
  int64_t depth = 0;
  const float* right = nullptr;
  int64_t right_pitch = 0;
  /// Memory that later tiles will want, fetched at so many bytes for each term.
  const char* upcoming = nullptr;
  int64_t upcoming_step = 0;

  struct Addend {
    const float* data = nullptr;
    int64_t pitch = 0;
  };
  /// Those with data are added to the sums, in order. Then come the bounds, which NaN passes.
  std::array<Addend, 3> addends;
  bool bounded = false;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  float* out = nullptr;
  int64_t out_pitch = 0;
  /// Whether `out` is sure to be in the first-level cache.
  bool out_is_near = false;
};

struct ProductRoutines {
  using Routine = void (*)(const ProductTile&);
  static constexpr int64_t kMostVectors = 4;
  /// By the number of rows, then of vectors, each less one.
  using Table = std::array<std::array<Routine, kMostVectors>, kProductRows>;

  int64_t lanes = 1;
  /// How many columns the widest tile has.
  int64_t panel = 1;
  /// Whether each word holds four terms: u8 in the left operand, and i8 in the right. There are
  /// then no depthwise routines.
  bool quads = false;
  Table dense{};
  Table depthwise{};
};

/// `terms` is f32, i32, or with VNNI i8. With integers the floats of a tile hold their bits, and
/// have no bounds.
const ProductRoutines& product_routines(InstructionSet set, DataType terms);

struct DoubleRoutine {
  /// How many columns `right` and `sums` have.
  int64_t panel = 1;
  /// Adds to kProductRows rows of sums. Row r's terms are left[r][first + i * step].
  void (*add_products)(const double* const* left, int64_t first, int64_t step, int64_t terms,
                       const double* right, double* sums) = nullptr;
};
DoubleRoutine double_routine(InstructionSet set);

}  // namespace burnish::cpu
