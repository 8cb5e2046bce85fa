// A running sum or product. Where rows are few they are split: a first launch finds the total of
// each part, and a second starts each part from the totals before it.
#pragma once

#include "rows.cuh"

template <class P, class T>
INLINE Prefix<T> combine_block(T value) {
  return scan_block<P::kThreads>(value, P::identity(), [](T x, T y) { return P::combine(x, y); });
}

template <class P, class Fetch>
INLINE auto combine_each(i64 first, i64 end, int stride, Fetch fetch) {
  auto total = P::identity();
  for_each_fetched(first, end, stride, fetch,
                   [&](i64, decltype(total) value) { total = P::combine(total, value); });
  return total;
}

// A block for each part.

template <class P, class Arguments>
INLINE void total_along(const Arguments& a, const Split& split) {
  using T = decltype(P::identity());
  const Share share(split);
  await_previous_kernel(a);
  const T own = combine_each<P>(share.first + threadIdx.x, share.end, P::kThreads,
                                [&](i64 at) { return P::element(a, share.row, at); });
  const T total = combine_block<P>(own).total;
  if (threadIdx.x == 0) global<T>(a.scratch)[blockIdx.x] = total;
}

template <class P, class Arguments>
INLINE void scan_along(const Arguments& a, const Split& split) {
  using T = decltype(P::identity());
  constexpr int kItems = 4;
  const Share share(split);
  await_previous_kernel(a);
  T carried = P::identity();
  if (share.part > 0) {
    const auto total = [&](i64 part) {
      return global<T>(a.scratch)[share.row * split.parts + part];
    };
    carried = combine_block<P>(combine_each<P>(threadIdx.x, share.part, P::kThreads, total)).total;
  }
  for (i64 tile = share.first; tile < share.end; tile += kItems * P::kThreads) {
    const i64 first = tile + kItems * threadIdx.x;
    T items[kItems];
#pragma unroll
    for (int i = 0; i < kItems; i += P::kWidth) {
      const bool present = first + i < share.end;
      decltype(load<P::kWidth>(P::input(a, 0, 0))) some = {};
      if (present) some = load<P::kWidth>(P::input(a, share.row, first + i));
#pragma unroll
      for (int k = 0; k < P::kWidth; ++k) items[i + k] = present ? some[k] : P::identity();
    }
#pragma unroll
    for (int i = 1; i < kItems; ++i) items[i] = P::combine(items[i - 1], items[i]);
    const Prefix<T> prefix = combine_block<P>(items[kItems - 1]);
    const T before = P::combine(carried, prefix.before);
    carried = P::combine(carried, prefix.total);
#pragma unroll
    for (int i = 0; i < kItems; i += P::kWidth) {
      T some[P::kWidth];
#pragma unroll
      for (int k = 0; k < P::kWidth; ++k) some[k] = P::combine(before, items[i + k]);
      if (first + i < share.end) store<P::kWidth>(P::result(a, share.row, first + i), some);
    }
  }
}

// A thread for each part, where rows are short or lie side by side.

template <class P, class Arguments>
INLINE void total_abreast(const Arguments& a, const Split& split) {
  const i64 rows = P::rows(a), thread = thread_in_grid();
  await_previous_kernel(a);
  if (thread >= rows * split.parts) return;
  const Share share(split, thread % rows, thread / rows);
  global<decltype(P::identity())>(a.scratch)[thread] = combine_each<P>(
      share.first, share.end, 1, [&](i64 at) { return P::element(a, share.row, at); });
}

template <class P, class Arguments>
INLINE void scan_abreast(const Arguments& a, const Split& split) {
  using T = decltype(P::identity());
  const i64 rows = P::rows(a), thread = thread_in_grid();
  await_previous_kernel(a);
  if (thread >= rows * split.parts) return;
  const Share share(split, thread % rows, thread / rows);
  T total = combine_each<P>(
      0, share.part, 1, [&](i64 part) { return global<T>(a.scratch)[part * rows + share.row]; });
  for_each_fetched(
      share.first, share.end, 1, [&](i64 at) { return P::element(a, share.row, at); },
      [&](i64 at, T value) {
        total = P::combine(total, value);
        store<1>(P::result(a, share.row, at), {total});
      });
}
