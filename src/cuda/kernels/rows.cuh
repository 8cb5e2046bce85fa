// What the kernels share that spread long rows over several blocks. No block ever waits for
// another: what crosses blocks crosses launches, or is left to whichever block ends last.
#pragma once

#include "functions.cuh"

/// Each row is cut into `parts` of `span` elements. The last may be shorter.
struct Split {
  i64 length;
  i64 span;
  i64 parts;
};

/// The elements from `first` to `end` of one row.
struct Share {
  i64 row, part, first, end;

  INLINE Share(const Split& split, i64 row, i64 part)
      : row(row),
        part(part),
        first(part * split.span),
        end(lesser(first + split.span, split.length)) {}
  /// This block's.
  INLINE explicit Share(const Split& split)
      : Share(split, blockIdx.x / u32(split.parts), blockIdx.x % u32(split.parts)) {}
};

INLINE i64 thread_in_grid() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE u32 lower_lanes() { return (1u << threadIdx.x % 32) - 1; }

/// Never fused with an addition, so that a tie with a threshold falls as on other devices.
INLINE f32 rounded_product(f32 x, f32 y) { return __fmul_rn(x, y); }
INLINE f64 rounded_product(f64 x, f64 y) { return __dmul_rn(x, y); }

template <class T>
struct Prefix {
  /// Of the threads before this one, and of all.
  T before, total;
};

/// Every thread of the block must call it. It has barriers before and after its own work.
template <int kThreads, class T, class Combine>
INLINE Prefix<T> scan_block(T value, T identity, Combine combine) {
  __shared__ T warp_totals[kThreads / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const T earlier = from_lane(value, lane - step);
    if (lane >= step) value = combine(earlier, value);
  }
  if (lane == 31) warp_totals[warp] = value;
  __syncthreads();
  Prefix<T> prefix = {identity, identity};
#pragma unroll
  for (int other = 0; other < kThreads / 32; ++other) {
    if (other == warp) prefix.before = prefix.total;
    prefix.total = combine(prefix.total, warp_totals[other]);
  }
  const T lanes_before = from_lane(value, lane - 1);
  if (lane > 0) prefix.before = combine(prefix.before, lanes_before);
  __syncthreads();
  return prefix;
}

template <int kThreads, class T>
INLINE Prefix<T> sum_block(T value) {
  return scan_block<kThreads>(value, T(0), [](T x, T y) { return x + y; });
}

/// Calls `use(at, fetch(at))` for every `stride`th position from `first` to `end`, in order. Eight
/// are fetched before any is used, so that their loads are in flight together.
template <class Position, class Fetch, class Use>
INLINE void for_each_fetched(Position first, Position end, int stride, Fetch fetch, Use use) {
  constexpr int kBatch = 8;
  for (; first < end; first += kBatch * stride) {
    decltype(fetch(first)) fetched[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * stride < end) fetched[i] = fetch(first + i * stride);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * stride < end) use(first + i * stride, fetched[i]);
    }
  }
}
