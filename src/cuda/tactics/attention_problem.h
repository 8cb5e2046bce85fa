// Attention, as the Problem of a kernel's template.
#pragma once

#include "cuda/codegen/epilogue.h"

namespace burnish::cuda {

/// The inputs that follow the queries, keys and values.
struct AttentionExtras {
  explicit AttentionExtras(const Region& region);

  /// Spans with no terms are a mask by themselves.
  bool has_bias() const { return !bias_terms.empty() || spans != nullptr; }
  /// From query to query.
  bool spans_vary() const { return spans != nullptr && spans->stride(-2) != 0; }

  std::span<const View> bias_terms;
  const View* spans = nullptr;
};

bool has_ceiling(const Region& region);

/// Of input 0, 1 or 2.
int64_t head_size(const Region& region, size_t input);

/// Of one query or key.
int64_t depth_bytes(const Region& region);

/// `query`, `key` and `value` point to row i1 of matrix i0: to its element i2, or to its first.
void describe_attention(ProblemWriter& problem, const Region& region, int64_t warps,
                        bool by_element);

/// For kernels that take `keys` at a time.
void describe_tiled_attention(ProblemWriter& problem, const Region& region, int64_t warps,
                              int64_t keys, int64_t stages);

}  // namespace burnish::cuda
