// How the mma.sync kernels bring their left operand, A, into shared memory. An address is a row's
// offset plus that of a 16-byte run of the depth, so a convolution of any rank is just another A.
#pragma once

#include "copies.cuh"

/// Bit t says whether tap t of a filter, whose first is at `position`, lies outside the image.
template <int kTaps, class Index>
INLINE u32 taps_outside(Index position, Index dilation, Index size) {
  u32 bits = 0;
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    const Index at = position + tap * dilation;
    bits |= u32(at < 0 || at >= size) << tap;
  }
  return bits;
}

/// `start + offset` in one instruction. Left to itself, the compiler keeps each offset in 64 bits.
template <class T, class Index>
INLINE const T* advanced(const T* start, Index offset) {
  if constexpr (sizeof(Index) == 8) return start + offset;
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(start) : "r"(i32(offset)), "n"(sizeof(T)));
  return start;
}

/// Aligned to once round the banks. Room to align it by hand would keep the best tiles out of 64
/// KiB.
extern __shared__ __align__(128) u8 mma_stages[];

/// A tile's rows of A, which the whole block copies, `kRowBytes` of each at a time.
template <class P, int kThreads, int kRowBytes>
class LeftTile {
  using Index = typename P::Index;

 public:
  /// In each round, the block copies `kRoundRows` rows.
  static constexpr int kChunks = kRowBytes / 16, kRoundRows = kThreads / kChunks;
  static constexpr int kRounds = (P::kTileRows - 1) / kRoundRows + 1;
  static_assert(kRoundRows % 8 == 0);

  /// What this thread copies in the first round, and where to.
  static INLINE int own_row() { return threadIdx.x / kChunks; }
  static INLINE Index own_run(int iteration) { return iteration * kChunks + threadIdx.x % kChunks; }
  static INLINE u32 own_offset() { return swizzled<kRowBytes>(own_row(), threadIdx.x % kChunks); }

  /// Beyond the depth, storing zeros from registers is cheaper than a branch round it.
  template <class Arguments>
  static INLINE bool is_in_depth(const Arguments& a, Index run) {
    return (kAsyncCopies && P::kWholeStages) || run < P::runs(a);
  }

  template <class Arguments>
  INLINE void locate(const Arguments& a, Index batch, Index first_row, Index group) {
    first_row_ = first_row;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const Index m = first_row + own_row() + round * kRoundRows;
      offsets_[round] = P::left_row(a, batch, m, group);
      outside_[round] = P::outside(a, m);
    }
  }

  /// Starts copy number `round` of a batch, to the start of what `copies` aims at.
  template <class Arguments, class Copier>
  INLINE void copy(const Arguments& a, Copier& copies, int round, Index run, bool wanted) const {
    const int first = round * kRoundRows;
    const Index m = first_row_ + own_row() + first;
    const bool in_tile = first + kRoundRows <= P::kTileRows || first + own_row() < P::kTileRows;
    const bool valid = is_in_depth(a, run) & (P::kWholeRows || m < P::rows(a)) &
                       ((outside_[round] & P::taps(a, run)) == 0) & P::has_left(a, m, run);
    copies.template start<P::kCachesImage>(round, own_offset() + first * kRowBytes,
                                           advanced(P::left(a, run), offsets_[round]), valid,
                                           wanted & in_tile);
  }

 private:
  Index first_row_;
  Index offsets_[kRounds];
  u32 outside_[kRounds];
};
