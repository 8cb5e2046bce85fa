// The launches of kernels/argsort.cuh, for any kernel that needs a sort.
#pragma once

#include "cuda/composites/writer.h"

namespace burnish::cuda {

/// Writes Key, kKeyBits and key(a, row, position), for elements of `type` that `add_rows` reads.
/// Returns the number of bits.
int add_sort_key(CompositeWriter& writer, DataType type, bool descending);

/// The bytes of a SortItem.
constexpr int64_t item_bytes(int key_bits) { return key_bits > 32 ? 16 : 8; }

/// Throws an Error unless a SortItem can hold each position.
void require_sortable(int64_t length);

/// Sorts rows by the Problem's `key`, whose type has room for `key_bits`.
class Sorter {
 public:
  /// With `keeps_items`, it has room for the sorted items.
  Sorter(CompositeWriter& writer, int key_bits, Size rows, Size length, bool keeps_items = false);

  /// Writes the positions of the first `kept` of each row.
  void order(const GeneratedKernel& kernel, const Launch& launch, void* positions,
             int64_t kept) const;
  /// Returns the sorted items. Keys have only `bits` in this run. If `needed` points at a u32 of
  /// 0 when its turn comes, the sort may be left out.
  const void* sort(const GeneratedKernel& kernel, const Launch& launch, int bits,
                   const void* needed) const;

 private:
  const void* run(const GeneratedKernel& kernel, const Launch& launch, int bits, void* positions,
                  int64_t kept, const void* needed) const;

  int key_bits_;
  Size rows_;
  Size length_;
  int64_t enough_blocks_;
  Entry sort_short_;
  Entry count_;
  Entry move_;
  std::array<ScratchPart, 2> items_;
  ScratchPart counts_;
};

}  // namespace burnish::cuda
