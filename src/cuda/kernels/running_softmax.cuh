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
  /// All of them, until a note is read.
  template <class Arguments>
  explicit INLINE KeyBlocks(const Arguments& a)
      : end((int(P::keys(a)) + P::kKeys - 1) / P::kKeys) {}

  template <class Arguments, class Index>
  INLINE KeyBlocks(const Arguments& a, Index batch, Index first_query) : KeyBlocks(a) {
    if constexpr (P::kHasSpans) {
      const int keys = P::keys(a);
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

  /// For one thread, which saves the others the wait for the spans.
  INLINE void write(u32 note) const {
    store_shared(note, {u32(first), u32(end), u32(first_plain_), u32(end_plain_)});
  }
  /// For a whole warp. Only the lane that later frees the note reads it.
  INLINE void read(u32 note) {
    u32 words[4] = {};
    if (threadIdx.x % 32 == 0) load_shared(words, note);
    first = from_lane(words[0], 0), end = from_lane(words[1], 0);
    first_plain_ = from_lane(words[2], 0), end_plain_ = from_lane(words[3], 0);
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

/// Keys 16 k to 16 k + 15, as the left operand of a product.
template <class T, int kCount>
INLINE void pack_weights(u32 (&packed)[4], const f32 (&weights)[kCount], int k) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    packed[i] = encode_pair<T>(weights[8 * k + 2 * i], weights[8 * k + 2 * i + 1]);
}

/// `kWidth` is the head's, padded as the kernel needs. If it `kLags`, the running maximum is only
/// raised once a score is well above it, which spares most blocks of a long row that work.
template <class P, class Arguments, int kWidth, bool kLags = false>
class RunningSoftmax {
  using Index = typename P::Index;
  static constexpr int kScores = P::kKeys / 2;
  static constexpr f32 kToBase2 = 1.4426950408889634f;
  static constexpr bool kClips = P::kCeiling < 1;
  static_assert(!(kLags && kClips));

 public:
  /// A thread's two queries, 8 apart, and its shares of their sums of weights.
  struct Rows {
    Index batch, query;
    f32 total[2];
  };

  INLINE RunningSoftmax(const Arguments& arguments, Index batch, Index first_query) : a(arguments) {
    begin(batch, first_query);
  }

  /// Turns to other queries. The sums stay, for `finish` with the `rows` from before.
  INLINE void begin(Index batch, Index first_query) {
    rows = {batch, Index(first_query + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4), {}};
    top_[0] = top_[1] = minus_infinity();
    if constexpr (P::kCutsRows) {
#pragma unroll
      for (int row = 0; row < 2; ++row)
        cut_keys_[row] = *P::span(a, batch, lesser(rows.query + 8 * row, P::rows(a) - 1), 2);
    }
  }

  /// For a whole warp. Where rows are cut, only one that is left with no keys needs its bias.
  INLINE bool needs_bias(int block, const KeyBlocks<P>& blocks) const {
    if (!blocks.has_bias(block)) return false;
    if constexpr (P::kCutsRows) {
      return P::kFiniteFill &&
             __any_sync(~0u, greater(cut_keys_[0], cut_keys_[1]) >= int(P::keys(a)));
    }
    return true;
  }

  /// The bias of score i.
  INLINE f32 bias_of(int block, int i) const {
    const Index query = lesser(rows.query + i % 4 / 2 * 8, P::rows(a) - 1);
    if constexpr (!P::kHasBias) {
      return 0;
    } else if constexpr (P::kCutsRows) {
      return is_cut(block, i) ? P::fill(a) : 0;
    } else if constexpr (P::kWholeBlocks) {
      return P::bias_in_block(a, rows.batch, query, block, i / 4, threadIdx.x % 4, i % 2);
    } else {
      return P::bias(a, rows.batch, query, lesser(key_of(block, i), P::keys(a) - 1));
    }
  }

  /// For kernels with the registers to ask for it before the products.
  INLINE void load_bias(f32 (&bias)[kScores], int block) const {
#pragma unroll
    for (int i = 0; i < kScores; ++i) bias[i] = bias_of(block, i);
  }

  /// Turns products into weights relative to the running maximum. `rescale` must follow.
  template <class Bias>
  INLINE void weigh(f32 (&scores)[kScores], int block, const KeyBlocks<P>& blocks, Bias bias) {
    const bool has_bias = needs_bias(block, blocks);
    if (P::kCutsRows && !has_bias && blocks.has_bias(block)) cut_rows(scores, block);
    // With no bias, a positive scale can wait and join the change of base.
    const bool scales_late = !has_bias && P::kScale > 0;
    f32 offsets[2] = {};
    has_risen_ = true;
    if (scales_late) {
      hide_padding(scores, block);
      if constexpr (kLags) has_risen_ = outgrows_top(scores);
      if (has_risen_) raise_top(scores, 0, P::kScale), raise_top(scores, 1, P::kScale);
      offsets[0] = origin(0) * kToBase2, offsets[1] = origin(1) * kToBase2;
    } else {
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        const f32 added = P::kScale > 0 || has_bias ? bias(i) : 0;
        scores[i] = P::hides(added) ? added : scores[i] * P::kScale + added;
      }
      hide_padding(scores, block);
      // Subtracting first keeps a mask near the lowest float from overflowing.
      raise_top(scores, 0, 1), raise_top(scores, 1, 1);
#pragma unroll
      for (int i = 0; i < kScores; ++i) scores[i] -= origin(i % 4 / 2);
    }
    const f32 factor = scales_late ? P::kScale * kToBase2 : kToBase2;
    f32 totals[4] = {rows.total[0], 0, rows.total[1], 0};
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      totals[i % 4] += scores[i] = quick::exp2(scores[i] * factor - offsets[i % 4 / 2]);
    rows.total[0] = totals[0] + totals[1], rows.total[1] = totals[2] + totals[3];
    if constexpr (kClips) {
      if (blocks.count() == 1) set_limits();
#pragma unroll
      for (int i = 0; i < kScores; ++i) scores[i] = fminf(scores[i], limit_[i % 4 / 2]);
    }
  }

  /// Brings the sums so far to the new maximum.
  INLINE void rescale() {
    if (!has_risen_) return;
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) sums[i] *= shrink_[i % 4 / 2];
  }

  INLINE void clear_sums() {
#pragma unroll
    for (f32& sum : sums) sum = 0;
  }

  /// For the whole block, after its last keys. Only now does it show whether a weight was above the
  /// ceiling. If one was, all the keys must be taken once more.
  INLINE bool starts_over(const KeyBlocks<P>& blocks) {
    if (!kClips || blocks.count() == 1 || has_limits_) return false;
    set_limits();
    // The highest weight is 1.
    const auto clips = [&](int row) { return limit_[row] < 1 && top_[row] > minus_infinity(); };
    if (!__syncthreads_or(clips(0) || clips(1))) return false;
    rows.total[0] = rows.total[1] = 0;
    clear_sums();
    return true;
  }

  INLINE void finish() const { finish(rows); }
  INLINE void finish(const Rows& ended) const {
    constexpr int kRuns = (P::kWidth + 31) / 32;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const f32 total = quad_sum(ended.total[row]);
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
        finish_run<P>(a, ended.batch, ended.query + 8 * row, n, values, check);
      }
      check.report(a);
    }
  }

  f32 sums[kWidth / 2] = {};
  Rows rows;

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

  INLINE bool is_cut(int block, int i) const {
    const int left = P::keys(a) - key_of(block, 0);
    return i / 4 * 8 + i % 2 >= left - cut_keys_[i % 4 / 2];
  }

  /// Beside a key that is seen, the fill is as good as minus infinity, which needs no scale.
  INLINE void cut_rows(f32 (&scores)[kScores], int block) const {
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      if (is_cut(block, i)) scores[i] = minus_infinity() + (P::hides(P::fill(a)) ? 0 : scores[i]);
    }
  }

  /// For the whole warp. Floats above 0 are ordered as integers are, and Hopper finds the largest
  /// of three of those in one instruction.
  INLINE bool outgrows_top(const f32 (&scores)[kScores]) const {
    // Weights then stay below 150.
    constexpr f32 kMostLag = 5;
    bool outgrows = false;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      int highest = __float_as_int(scores[2 * row]);
#pragma unroll
      for (int i = 1; i < kScores / 2; ++i)
        highest = greater(highest, __float_as_int(scores[i / 2 * 4 + 2 * row + i % 2]));
      const f32 limit = (top_[row] + kMostLag) * (1 / greater(P::kScale, 1e-30f));
      outgrows |= !(limit > 0) | (highest > __float_as_int(limit));
    }
    return __any_sync(~0u, outgrows);
  }

  /// What a row's weights are relative to.
  INLINE f32 origin(int row) const { return top_[row] == minus_infinity() ? 0 : top_[row]; }

  /// Takes in a row's largest score times `scale`.
  INLINE void raise_top(const f32 (&scores)[kScores], int row, f32 scale) {
    f32 tops[2] = {scores[2 * row], scores[2 * row + 1]};
#pragma unroll
    for (int i = 2; i < kScores / 2; ++i)
      tops[i % 2] = fmaxf(tops[i % 2], scores[i / 2 * 4 + 2 * row + i % 2]);
    f32 top = fmaxf(tops[0], tops[1]);
    top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
    const f32 before = top_[row];
    top_[row] = fmaxf(before, fmaxf(top, __shfl_xor_sync(~0u, top, 2)) * scale);
    shrink_[row] = quick::exp2((before - origin(row)) * kToBase2);
    rows.total[row] *= shrink_[row];
  }

  INLINE void set_limits() {
#pragma unroll
    for (int row = 0; row < 2; ++row) limit_[row] = quad_sum(rows.total[row]) * P::kCeiling;
    has_limits_ = true;
  }

  const Arguments& a;
  f32 top_[2], shrink_[2];
  /// How many keys at the end of each row are masked.
  int cut_keys_[2];
  bool has_risen_;
  /// The ceiling, for weights that are not yet divided by their sum.
  f32 limit_[2] = {-minus_infinity(), -minus_infinity()};
  bool has_limits_ = false;
};

/// Which queries a block takes.
template <class P, class Arguments, class Index = typename P::Index>
INLINE void locate_queries(const Arguments& a, Index& batch, Index& first_query) {
  const u32 tiles = (P::rows(a) - 1) / (16 * P::kWarps) + 1;
  const u32 block = a.backwards ? a.blocks - 1 - blockIdx.x : blockIdx.x;
  batch = block / tiles;
  first_query = block % tiles * 16 * P::kWarps;
}
