// What a back end can do, as data. Passes and planning ask this, never which device they are for.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "burnish/types.h"

namespace burnish {

/// The host memory that a device's kernels use as they do their own, since it is the same chips.
enum class SharedHostMemory : uint8_t { none, pinned, all };

struct Capabilities {
  /// Whether it has memory of its own, and runs work some time after it is queued.
  bool device_memory = false;
  /// Whether matrix work gains from being joined and reshaped into wide, aligned rows.
  bool tensor_cores = false;
  /// Whether it has kernels for Attention. Otherwise that stays two products and a softmax.
  bool attention = false;
  /// The types under 32 bits that it has fast matrix kernels for.
  std::vector<DataType> narrow_types;
  /// The names of the composites that it has kernels for. The others are spelled out.
  std::vector<std::string_view> composites;
  /// Whether its tensor cores multiply f32, as TF32.
  bool tf32 = false;
  /// Only where there is `device_memory`.
  SharedHostMemory shared_host_memory = SharedHostMemory::none;
  /// Whether the kernel of a 16-bit product can also sum runs of its result, for a norm.
  bool product_statistics = false;
  /// Whether it has kernels that skip the zeros of 2:4 weights.
  bool sparse_products = false;
  /// Whether its attention kernels take queries and keys in FP8.
  bool fp8_scores = false;

  bool runs(std::string_view composite) const {
    return std::ranges::count(composites, composite) > 0;
  }
  bool multiplies(DataType type) const { return std::ranges::count(narrow_types, type) > 0; }

  /// The reference device's, so that it checks every pass. For composites it has their formulas.
  static Capabilities all() {
    return {.tensor_cores = true,
            .attention = true,
            .narrow_types = {DataType::f16, DataType::bf16, DataType::i8, DataType::f8e4m3},
            .tf32 = true,
            .sparse_products = true,
            .fp8_scores = true};
  }
};

}  // namespace burnish
