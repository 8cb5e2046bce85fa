// Integers are held as i64, which is slow for quantized data. These find the nodes that can be
// computed exactly in 32 bits instead.
#pragma once

#include "cpu/simd/routines.h"
#include "ir/region.h"

namespace burnish::cpu {

inline bool is_byte(DataType type) { return type == DataType::i8 || type == DataType::u8; }

/// Whether the node is an i8, u8 or i32 that is loaded, constant, an anchor's sum, a float's
/// bits or a float clamped to its range; or else is sums, products and bit functions of those, in
/// i32.
bool has_word_form(const Region& region, int id);

struct QuantizedNode {
  int source = 0;
  Quantization how;
};
/// For a node of that kind: whether it rounds a float, adds a constant and clamps.
std::optional<QuantizedNode> as_quantized(const Region& region, int id);

/// The node of that kind whose low byte is what storing node `id` as `type` writes, if any.
std::optional<int> word_behind_byte(const Region& region, int id, DataType type);

}  // namespace burnish::cpu
