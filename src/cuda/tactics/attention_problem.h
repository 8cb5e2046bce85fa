// Attention, as the Problem of a kernel's template.
#pragma once

#include "cuda/codegen/epilogue.h"

namespace burnish::cuda {

/// The inputs that follow the queries, keys and values.
struct AttentionExtras {
  explicit AttentionExtras(const Region& region);

  std::span<const View> bias_terms;
  const View* spans = nullptr;
};

/// Of input 0, 1 or 2.
int64_t head_size(const Region& region, size_t input);

/// `query`, `key` and `value` point to row i1 of matrix i0: to its element i2, or to its first.
ProblemWriter describe_attention(const Region& region, int64_t warps, bool by_element);

/// For kernels that take `keys` at a time.
ProblemWriter describe_tiled_attention(const Region& region, int64_t warps, int64_t keys,
                                       int64_t stages);

}  // namespace burnish::cuda
