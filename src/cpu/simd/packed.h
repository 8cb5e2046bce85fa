// The innermost loops of products by packed weights.
#pragma once

#include <array>

#include "burnish/types.h"
#include "cpu/simd/instruction_set.h"
#include "ir/ops.h"

namespace burnish::cpu {

/// All the weights of two vectors of columns. Each array has the columns' values side by side.
struct PackedPanel {
  /// A word has the next 8 or 4 codes of its column, lowest bits first.
  const uint32_t* words = nullptr;
  const void* scales = nullptr;
  /// May be null.
  const void* zeros = nullptr;
  DataType scale_type = DataType::f32;
  DataType zero_type = DataType::u8;
  int64_t blocks = 0;
  /// The number of codes in a block.
  int64_t block = 0;
};

/// 32 neighbours in a row of the left operand, rounded to 8 bits.
struct CoarseGroup {
  /// Against 4-bit codes, each 8 have the even ones first, as a word's nibbles come apart.
  std::array<int8_t, PackedMatMul::kGroup> steps;
  float scale;
  /// What an integer sum starts from, so that it counts codes from the middle of their range.
  int32_t start;
  float total;
};

struct PackedRoutines {
  static constexpr int64_t kVectors = 2;
  static constexpr int64_t kExactRows = 4;
  static constexpr int64_t kMostCoarseRows = 6;

  /// Each writes a row of sums for each row of `left`. They are listed by rows, less one.
  using Exact = void (*)(const PackedPanel&, const float* left, float* out, int64_t out_pitch);
  /// `left` has `coarse_rows` for each group.
  using Coarse = void (*)(const PackedPanel&, const CoarseGroup* left, float* out,
                          int64_t out_pitch);

  int64_t lanes = 1;
  /// Writes one of the panel's vectors of columns as floats, a row for each term.
  void (*unpack)(const PackedPanel&, int64_t vector, float* out, int64_t out_pitch) = nullptr;
  std::array<Exact, kExactRows> exact{};
  /// 0 if the processor has no integer products that suit the codes.
  int64_t coarse_rows = 0;
  /// Writes every `coarse_rows`th group.
  void (*round)(const float* row, int64_t groups, CoarseGroup* out) = nullptr;
  std::array<Coarse, kMostCoarseRows> coarse{};
};

const PackedRoutines& packed_routines(InstructionSet set, int64_t bits);

}  // namespace burnish::cpu
