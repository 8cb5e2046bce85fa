// The positions at which a mask is true. A first launch counts them in each part of the mask, and
// a second writes each part's after those before it.
#pragma once

#include "rows.cuh"

constexpr int kMarksAtOnce = 16;

/// A bit for each of the elements from `first` on.
INLINE u32 marks_at(const boolean* mask, i64 first, i64 end) {
  u32 marks = 0;
  if (first + kMarksAtOnce <= end) {
    const auto bytes = load<kMarksAtOnce>(mask + first);
#pragma unroll
    for (int i = 0; i < kMarksAtOnce; ++i) marks |= u32(bytes[i]) << i;
  } else {
    for (int i = 0; first + i < end; ++i) marks |= u32(load<1>(mask + first + i)[0]) << i;
  }
  return marks;
}

template <class P, class Arguments>
INLINE void count_marks(const Arguments& a, const Split& split) {
  const Share share(split);
  await_previous_kernel(a);
  i64 count = 0;
  for (i64 at = share.first + kMarksAtOnce * threadIdx.x; at < share.end;
       at += kMarksAtOnce * P::kThreads)
    count += __popc(marks_at(P::mask(a), at, share.end));
  count = sum_block<P::kThreads>(count).total;
  if (threadIdx.x == 0) global<i64>(a.scratch)[share.part] = count;
}

template <class P, class Arguments>
INLINE void place_marks(const Arguments& a, const Split& split) {
  constexpr int kTile = kMarksAtOnce * P::kThreads;
  // Positions pass through here, so that neighbouring threads write neighbouring results.
  __shared__ u16 found[kTile];
  const Share share(split);
  await_previous_kernel(a);
  i64 written = 0;
  for_each_fetched<i64>(
      threadIdx.x, share.part, P::kThreads, [&](i64 part) { return global<i64>(a.scratch)[part]; },
      [&](i64, i64 count) { written += count; });
  written = sum_block<P::kThreads>(written).total;
  for (i64 tile = share.first; tile < share.end; tile += kTile) {
    const int own = kMarksAtOnce * threadIdx.x;
    u32 marks = marks_at(P::mask(a), tile + own, share.end);
    auto [next, total] = sum_block<P::kThreads>(__popc(marks));
    for (; marks != 0; marks &= marks - 1) found[next++] = own + __ffs(marks) - 1;
    __syncthreads();
    for (int i = threadIdx.x; i < total && written + i < P::count(a); i += P::kThreads)
      P::result(a)[written + i] = tile + found[i];
    written += total;
  }
}
