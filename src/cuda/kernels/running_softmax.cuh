// What the tensor-core attention kernels share. A warp takes 16 queries through the keys a block at
// a time, keeping a running maximum and sum, so scores never leave registers. Scores and sums lie
// as both mma.sync and wgmma leave them: element i is in row i % 4 / 2 of fragment i / 4.
#pragma once

#include "fragments.cuh"
#include "functions.cuh"

INLINE int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  return reduce_row<32, 1, true, 0>(value, greater<int>);
#endif
}
INLINE int warp_min(int value) { return ~warp_max(~value); }

/// The blocks of keys that any of a tile's queries can see. A whole warp must make it.
template <class P>
struct KeyBlocks {
  template <class Arguments, class Index>
  INLINE KeyBlocks(const Arguments& a, Index batch, Index first_query) {
    const int keys = P::keys(a);
    end = (keys + P::kKeys - 1) / P::kKeys;
    if constexpr (P::kHasSpans) {
      int before = keys, after = keys, latest = 0, biased = 0;
#pragma unroll
      for (int row = 0; row < 16 * P::kWarps; row += 32) {
        const Index query =
            lesser(first_query + lesser<int>(row + threadIdx.x % 32, kLastRow), P::rows(a) - 1);
        const int own = *P::span(a, batch, query, 0);
        before = lesser(before, own), latest = greater(latest, own);
        after = lesser(after, *P::span(a, batch, query, 1));
        biased = greater(biased, *P::span(a, batch, query, 2));
      }
      first = warp_min(before) / P::kKeys;
      end = (keys - warp_min(after) + P::kKeys - 1) / P::kKeys;
      first_plain_ = (lesser(warp_max(latest), keys) + P::kKeys - 1) / P::kKeys;
      biased = warp_max(biased);
      end_plain_ = biased == 0 ? end : (keys - biased) / P::kKeys;
    }
  }

  INLINE int count() const { return end - first; }
  INLINE bool has_bias(int block) const {
    return P::kHasSpans ? block < first_plain_ || block >= end_plain_ : P::kHasBias;
  }

  int first = 0, end;

 private:
  static constexpr int kLastRow = 16 * P::kWarps - 1;
  int first_plain_, end_plain_;
};

/// `kWidth` is the head's, padded as the kernel needs.
template <class P, class Arguments, int kWidth>
class RunningSoftmax {
  using Index = typename P::Index;
  static constexpr int kScores = P::kKeys / 2;
  static constexpr f32 kToBase2 = 1.4426950408889634f;

 public:
  INLINE RunningSoftmax(const Arguments& arguments, Index batch, Index first_query)
      : a(arguments),
        batch_(batch),
        query_(first_query + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) {}

  /// The bias of score i.
  INLINE f32 bias_of(int block, int i) const {
    const Index query = lesser(query_ + i % 4 / 2 * 8, P::rows(a) - 1);
    if constexpr (!P::kHasBias) {
      return 0;
    } else if constexpr (P::kWholeBlocks) {
      return P::bias_in_block(a, batch_, query, block, i / 4, threadIdx.x % 4, i % 2);
    } else {
      return P::bias(a, batch_, query, lesser(key_of(block, i), P::keys(a) - 1));
    }
  }

  /// For kernels with the registers to ask for it before the products.
  INLINE void load_bias(f32 (&bias)[kScores], int block) const {
#pragma unroll
    for (int i = 0; i < kScores; ++i) bias[i] = bias_of(block, i);
  }

  /// Turns products into weights relative to the running maximum. `rescale` must follow.
  template <class Bias>
  INLINE void weigh(f32 (&scores)[kScores], int block, bool has_bias, Bias bias) {
    // With no bias, a positive scale can wait and join the change of base.
    const bool scales_late = !has_bias && P::kScale > 0;
    f32 offsets[2] = {};
    if (scales_late) {
      hide_padding(scores, block);
#pragma unroll
      for (int row = 0; row < 2; ++row) offsets[row] = raise_top(scores, row, P::kScale) * kToBase2;
    } else {
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        const f32 added = P::kScale > 0 || has_bias ? bias(i) : 0;
        scores[i] = P::hides(added) ? added : scores[i] * P::kScale + added;
      }
      hide_padding(scores, block);
      // Subtracting first keeps a mask near the lowest float from overflowing.
      const f32 origins[2] = {raise_top(scores, 0, 1), raise_top(scores, 1, 1)};
#pragma unroll
      for (int i = 0; i < kScores; ++i) scores[i] -= origins[i % 4 / 2];
    }
    const f32 factor = scales_late ? P::kScale * kToBase2 : kToBase2;
    f32 totals[4] = {total_[0] * shrink_[0], 0, total_[1] * shrink_[1], 0};
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      totals[i % 4] += scores[i] = quick::exp2(scores[i] * factor - offsets[i % 4 / 2]);
    total_[0] = totals[0] + totals[1], total_[1] = totals[2] + totals[3];
  }

  /// Brings the sums so far to the new maximum.
  INLINE void rescale() {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) sums[i] *= shrink_[i % 4 / 2];
  }

  /// Keys 16 k to 16 k + 15, as the left operand of a product.
  static INLINE void pack(u32 (&packed)[4], const f32 (&weights)[kScores], int k) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      packed[i] =
          encode_pair<typename P::Operand>(weights[8 * k + 2 * i], weights[8 * k + 2 * i + 1]);
  }

  INLINE void finish() const {
    constexpr int kRuns = (P::kWidth + 31) / 32;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      f32 total = total_[row] + __shfl_xor_sync(~0u, total_[row], 1);
      total += __shfl_xor_sync(~0u, total, 2);
      const bool zero = P::keys(a) == 0 || (P::kNanToZero && !(total > 0));
      const f32 share = quick::div(1, total);
      OverflowCheck<kRuns * P::kChecked> check;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        f32 values[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          values[i] =
              zero ? 0
                   : sums[lesser(4 * run + i / 2, kWidth / 8 - 1) * 4 + 2 * row + i % 2] * share;
        }
        gather_run(values);
        const Index n = 32 * run + threadIdx.x % 4 * 8;
        finish_run<P>(a, batch_, query_ + 8 * row, n, values, check);
      }
      check.report(a);
    }
  }

  f32 sums[kWidth / 2] = {};

 private:
  static INLINE f32 minus_infinity() { return __uint_as_float(0xFF800000); }
  static INLINE Index key_of(int block, int i) {
    return block * P::kKeys + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
  }

  INLINE void hide_padding(f32 (&scores)[kScores], int block) const {
    if (P::kWholeBlocks || Index(block + 1) * P::kKeys <= P::keys(a)) return;
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      if (key_of(block, i) >= P::keys(a)) scores[i] = minus_infinity();
    }
  }

  /// Takes in a row's largest score times `scale`, and returns what its weights are relative to.
  INLINE f32 raise_top(const f32 (&scores)[kScores], int row, f32 scale) {
    f32 tops[2] = {scores[2 * row], scores[2 * row + 1]};
#pragma unroll
    for (int i = 2; i < kScores / 2; ++i)
      tops[i % 2] = fmaxf(tops[i % 2], scores[i / 2 * 4 + 2 * row + i % 2]);
    f32 top = fmaxf(tops[0], tops[1]);
    top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
    top = fmaxf(top_[row], fmaxf(top, __shfl_xor_sync(~0u, top, 2)) * scale);
    const f32 origin = top == minus_infinity() ? 0 : top;
    shrink_[row] = quick::exp2((top_[row] - origin) * kToBase2);
    top_[row] = top;
    return origin;
  }

  const Arguments& a;
  Index batch_, query_;
  f32 top_[2] = {minus_infinity(), minus_infinity()};
  f32 total_[2] = {}, shrink_[2];
};

/// Which queries a block takes.
template <class P, class Arguments, class Index = typename P::Index>
INLINE void locate_queries(const Arguments& a, Index& batch, Index& first_query) {
  const u32 tiles = (P::rows(a) - 1) / (16 * P::kWarps) + 1;
  const u32 block = a.backwards ? a.blocks - 1 - blockIdx.x : blockIdx.x;
  batch = block / tiles;
  first_query = block % tiles * 16 * P::kWarps;
}

/// Part of an array, as an array.
template <int kCount, class T>
INLINE T (&part_of(T* first))[kCount] {
  return *reinterpret_cast<T(*)[kCount]>(first);
}
