// Products with very few rows, which are bound by reading B. A block makes 8 columns of `kRows`
// rows: each column has `kSplit` warps, whose lanes share out its depth.
#pragma once

#include "fragments.cuh"
#include "functions.cuh"

template <class P, class Arguments, class Index = typename P::Index>
INLINE void multiply_few_rows(const Arguments& a) {
  using T = typename P::Operand;
  constexpr int kLanes = 16 / sizeof(T), kStride = 32 * P::kSplit * kLanes;
  constexpr int kRounds = (P::kDepth + kStride - 1) / kStride, kHeld = lesser(kRounds, 8);
  const int warp = threadIdx.x / 32, start = (warp / 8 * 32 + threadIdx.x % 32) * kLanes;
  const u32 row_tiles = (P::rows(a) - 1) / P::kRows + 1;
  const Index m = blockIdx.x % row_tiles * P::kRows, n = blockIdx.x / row_tiles * 8;
  const T* column = P::right(a, lesser(n + warp % 8, P::columns(a) - 1));

  Packed<T, kLanes> weights[kHeld];
  const auto load_weights = [&](int first) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int k = (first + i) * kStride + start;
      weights[i] = k < P::kDepth ? load<kLanes>(column + k) : Packed<T, kLanes>{};
    }
  };
  const auto columns = P::fetch_columns(a, n);
  if constexpr (P::kConstantB) load_weights(0);
  await_previous_kernel(a);
  const Index own_row = lesser(m + Index(threadIdx.x % P::kRows), P::rows(a) - 1);
  const auto rows = P::fetch_rows(a, 0, own_row, n);

  f32 sums[P::kRows] = {};
  for (int first = 0; first < kRounds; first += kHeld) {
    if (first > 0 || !P::kConstantB) load_weights(first);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int k = (first + i) * kStride + start;
#pragma unroll
      for (int row = 0; row < P::kRows; ++row) {
        const T* left = P::left(a, lesser(m + row, P::rows(a) - 1));
        const auto x = k < P::kDepth ? load<kLanes>(left + k) : Packed<T, kLanes>{};
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) sums[row] += x[lane] * weights[i][lane];
      }
    }
  }

  __shared__ f32 parts[P::kRows][8 * P::kSplit];
#pragma unroll
  for (int row = 0; row < P::kRows; ++row) {
    const f32 sum = reduce_row<32, 1, true, 0>(sums[row], [](f32 x, f32 y) { return x + y; });
    if (threadIdx.x % 32 == 0) parts[row][warp] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= P::kRows || m + Index(threadIdx.x) >= P::rows(a)) return;
  f32 values[8] = {};
#pragma unroll
  for (int i = 0; i < 8 * P::kSplit; ++i) values[i % 8] += parts[threadIdx.x][i];
  OverflowCheck<P::kChecked> check;
  P::finish(a, 0, own_row, n, values, columns, rows, true, check);
  check.report(a);
}
