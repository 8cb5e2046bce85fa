// 2:4 weights in the order that kernels/sparse_wgmma.cuh reads them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace burnish::cuda {

/// For each column, `taps` runs of `tap_bytes`, which are whole groups of four terms.
struct SparseWeights {
  int64_t element_bytes = 2;
  int64_t columns = 0;
  /// In bytes, from column to column.
  int64_t pitch = 0;
  int64_t taps = 1;
  int64_t tap_bytes = 0;

  /// Each tap is padded to slabs of 128 bytes.
  int64_t slabs() const;
  int64_t span_bytes() const { return ((columns - 1) * pitch) + (taps * tap_bytes); }

  /// All the slabs of each of `panels` in turn, padded with zeros. Elements are bytes, or floats of
  /// 16 bits. Throws an Error if a group has three that are not zero.
  std::vector<uint8_t> packed(std::span<const uint8_t> dense, int64_t panels) const;
};

}  // namespace burnish::cuda
