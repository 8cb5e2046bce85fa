// Weights of a few bits with a scale for each block: finding them in a model, making them from
// floats, and laying them out for PackedMatMul. All of it is formulas, which are computed at load.
#pragma once

#include "ir/formula.h"

namespace burnish {

/// The matrix [N, K] of (codes - zeros) * scales, whose blocks run along K.
struct BlockWeights {
  /// 4 or 8.
  int64_t bits = 4;
  /// u8, with a byte for each.
  Expr codes;
  /// [N, blocks], of the narrowest type that holds them.
  Expr scales;
  /// Likewise, u8 or f32. If there are none, they are half the codes' range.
  std::optional<Expr> zeros;
  /// The last block may be cut short.
  int64_t block = 0;
  /// The largest magnitude among f32 scales, if it is known.
  std::optional<double> largest_scale;
};

/// The bits that PackedMatMul needs for these weights, if they are constant integers that have
/// been scaled, and then at most viewed, joined and rounded. Otherwise 0.
int64_t packed_bits(Value weights);

/// For a matrix of a fixed shape, whose sums run along `axis`. Nothing if it has no `packed_bits`,
/// or if its scales change too often.
std::optional<BlockWeights> match_block_weights(Value matrix, int64_t axis, Builder& b);

/// Rounds a float matrix [N, K] of a fixed shape, with scales of a 16-bit `scale_type`.
BlockWeights quantize_in_blocks(const Expr& matrix, int64_t bits, DataType scale_type);

/// The operands of a PackedMatMul after its first, with K padded to whole blocks and groups.
std::vector<Value> packed_operands(const BlockWeights& weights);

/// Gathers from packed `operands`, what `lookup` would from their matrix. The result is f32.
Value gather_packed(Value lookup, int64_t bits, std::span<const Value> operands, Builder& b);

/// Gathers from a packed copy, what `lookup` would from its matrix of 4-bit integers.
Value gather_nibbles(Value lookup, Builder& b);

}  // namespace burnish
