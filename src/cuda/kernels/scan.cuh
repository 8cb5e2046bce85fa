// A running sum or product. A block walks one row in chunks, carrying the total so far.
#pragma once

#include "functions.cuh"

template <class P, class Arguments, class Index = typename P::Index>
INLINE void scan_row(const Arguments& a) {
  using T = Held<typename P::Operand>;
  constexpr int kItems = 4, kWarps = P::kThreads / 32;
  __shared__ T warp_totals[kWarps];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Index row = blockIdx.x, length = P::length(a);
  await_previous_kernel(a);
  T carried = P::identity();
  for (Index chunk = 0; chunk < length; chunk += kItems * P::kThreads) {
    const Index first = chunk + kItems * threadIdx.x;
    T items[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      items[i] = first + i < length ? P::element(a, row, first + i) : P::identity();
      if (i > 0) items[i] = P::combine(items[i - 1], items[i]);
    }
    T running = items[kItems - 1];
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      const T earlier = from_lane(running, lane - step);
      if (lane >= step) running = P::combine(earlier, running);
    }
    if (lane == 31) warp_totals[warp] = running;
    __syncthreads();
    T before = carried;
    for (int other = 0; other < kWarps; ++other) {
      if (other == warp) before = carried;
      carried = P::combine(carried, warp_totals[other]);
    }
    const T lanes_before = from_lane(running, lane - 1);
    if (lane > 0) before = P::combine(before, lanes_before);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (first + i < length)
        store<1>(P::result(a) + row * length + first + i, {P::combine(before, items[i])});
    }
    __syncthreads();
  }
}
