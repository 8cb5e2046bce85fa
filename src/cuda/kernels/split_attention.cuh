// Attention for the few queries of a decoder's step, which is bound by reading keys and values.
//
// A tile is one query of `kHeads` heads that share their keys. Several blocks may split a tile's
// visible keys. Within a warp, a team of lanes takes each key, and a lane 8 elements of it. Teams,
// warps and blocks each keep a running softmax, and are merged in a fixed order.
#pragma once

#include "fragments.cuh"
#include "functions.cuh"
#if __CUDA_ARCH__ >= 900
#include "hopper.cuh"
#endif

/// 8 neighbours in memory, or zeros.
template <class T>
struct Eight {
  static constexpr int kLanes = 16 / sizeof(T);
  Packed<T, kLanes> parts[8 / kLanes];

  static INLINE Eight from(const T* first, bool valid) {
    Eight loaded;
#pragma unroll
    for (int i = 0; i < 8 / kLanes; ++i)
      loaded.parts[i] = valid ? load<kLanes>(first + i * kLanes) : Packed<T, kLanes>{};
    return loaded;
  }
  INLINE f32 operator[](int i) const { return parts[i / kLanes][i % kLanes]; }
};

template <class P, class Arguments>
class SplitAttention {
  using Index = typename P::Index;
  using Run = Eight<typename P::Operand>;
  static constexpr int kHeads = P::kHeads, kTeam = P::kTeam, kTeams = 32 / kTeam;
  static constexpr int kChunk = kTeams * P::kKeys;

  /// Weights are relative to `top`, the highest score.
  struct alignas(16) Partial {
    f32 sums[kHeads][P::kWidth], top[kHeads], total[kHeads];
  };

 public:
  INLINE SplitAttention(const Arguments& arguments, u32 tile, int splits)
      : a(arguments), tile_(tile), splits_(splits) {
    constexpr u32 kHeadTiles = (P::kGroup + kHeads - 1) / kHeads;
    const u32 heads = tile / u32(P::rows(a));
    row_ = tile % u32(P::rows(a));
    group_ = heads / kHeadTiles * P::kGroup;
    first_head_ = heads % kHeadTiles * kHeads;
  }

  INLINE void attend(int split) {
    __shared__ Partial of_warps[P::kWarps], of_blocks[P::kClusters ? 8 : 1];
    Partial* own = splits_ == 1 ? of_blocks : in_scratch() + split;
#if __CUDA_ARCH__ >= 900
    const bool clusters = P::kClusters && splits_ > 1;
    if (clusters) cluster_arrive();
#endif
    weigh_keys(threadIdx.x / 32 * splits_ + split);
    merge_teams(of_warps[threadIdx.x / 32]);
    __syncthreads();
#if __CUDA_ARCH__ >= 900
    if (clusters) {
      cluster_await();
      asm("mapa.u64 %0, %1, 0;" : "=l"(own) : "l"(of_blocks + split));
    }
#endif
    for (int i = threadIdx.x; i < kHeads * P::kWidth; i += 32 * P::kWarps) {
      const int head = i / P::kWidth, n = i % P::kWidth;
      f32 sum[1], top, total;
      merge(of_warps, P::kWarps, head, n, sum, top, total);
      own->sums[head][n] = sum[0];
      if (n == 0) own->top[head] = top, own->total[head] = total;
    }
    if (splits_ == 1) {
      __syncthreads();
    } else if constexpr (P::kClusters) {
      asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    }
    if (split == 0 && (P::kClusters || splits_ == 1)) finish(of_blocks);
  }

  /// The second launch, where blocks cannot form clusters.
  INLINE void finish_from_scratch() const {
    await_previous_kernel(a);
    finish(in_scratch());
  }

 private:
  static INLINE f32 minus_infinity() { return __uint_as_float(0xFF800000); }
  static INLINE f32 origin_for(f32 top) { return top == minus_infinity() ? 0 : top; }
  static INLINE f32 weight_of(f32 score, f32 origin) {
    return quick::exp2((score - origin) * 1.4426950408889634f);
  }
  static INLINE int column() { return threadIdx.x % kTeam * 8; }
  static INLINE int team() { return threadIdx.x % 32 / kTeam; }

  INLINE Partial* in_scratch() const { return static_cast<Partial*>(a.scratch) + tile_ * splits_; }
  INLINE Index batch_of(int head) const {
    return group_ + lesser(first_head_ + head, P::kGroup - 1);
  }

  /// It reads past the L1 cache, and gives a range within the keys whatever it finds. So it may be
  /// asked for a guess before the spans are known to be written.
  INLINE void find_visible(Index& first, Index& end) const {
    first = 0, end = P::keys(a);
    if constexpr (P::kHasSpans) {
      const auto hidden = [&](int side) {
        const Index count = *static_cast<const volatile i32*>(P::span(a, group_, row_, side));
        return lesser(greater<Index>(count, 0), P::keys(a));
      };
      first = hidden(0), end -= hidden(1);
    }
  }

  /// Brings a chunk's rows into the L2 cache, which is coherent: they may yet be written.
  template <int kLength, class Row>
  static INLINE void touch(Index start, Index end, Row row_of) {
    constexpr int kStep = 64 / sizeof(typename P::Operand), kParts = (kLength + kStep - 1) / kStep;
#pragma unroll
    for (int first = 0; first < kChunk * kParts; first += 32) {
      const int part = first + threadIdx.x % 32;
      if (part >= kChunk * kParts || start + part / kParts >= end) continue;
      asm volatile("{.reg .b32 unused; ld.volatile.global.L2::64B.b32 unused, [%0];}" ::"l"(
          row_of(start + part / kParts) + part % kParts * kStep));
    }
  }

  INLINE void weigh_keys(int first_chunk) {
    const Index stride = P::kWarps * splits_ * kChunk;
    Index first, end;
#if __CUDA_ARCH__ >= 900
    // All but the newest keys are as the last step left them, and far away in memory.
    find_visible(first, end);
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      const Index start = first + first_chunk * kChunk + turn * stride;
      touch<P::kDepth>(start, end, [&](Index key) { return P::key(a, group_, key); });
      touch<P::kWidth>(start, end, [&](Index key) { return P::value(a, group_, key); });
    }
#endif
    await_previous_kernel(a);
    find_visible(first, end);

    f32 queries[kHeads][8];
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
      const Run query =
          Run::from(P::query(a, batch_of(head), row_) + column(), column() < P::kDepth);
      top_[head] = minus_infinity();
#pragma unroll
      for (int i = 0; i < 8; ++i) queries[head][i] = query[i];
    }
    for (Index start = first + first_chunk * kChunk; start < end; start += stride) {
      Run keys[P::kKeys], values[P::kKeys];
      f32 bias[P::kKeys][P::kBiasByHead ? kHeads : 1] = {};
#pragma unroll
      for (int j = 0; j < P::kKeys; ++j) {
        const Index key = start + j * kTeams + team(), near = lesser(key, end - 1);
        keys[j] = Run::from(P::key(a, group_, near) + column(), column() < P::kDepth);
        values[j] =
            Run::from(P::value(a, group_, near) + column(), key < end && column() < P::kWidth);
        if constexpr (P::kHasBias) {
#pragma unroll
          for (int head = 0; head < (P::kBiasByHead ? kHeads : 1); ++head)
            bias[j][head] = P::bias(a, batch_of(head), row_, near);
        }
      }
#pragma unroll
      for (int head = 0; head < kHeads; ++head) {
        f32 scores[P::kKeys];
#pragma unroll
        for (int j = 0; j < P::kKeys; ++j) {
          const f32 added = bias[j][P::kBiasByHead ? head : 0];
          const f32 score = product_of(queries[head], keys[j]) * P::kScale + added;
          scores[j] = start + j * kTeams + team() >= end ? minus_infinity()
                      : P::hides(added)                  ? added
                                                         : score;
        }
        take_in(head, scores, values);
      }
    }
  }

  static INLINE f32 product_of(const f32 (&query)[8], const Run& key) {
    f32 sum = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += query[i] * key[i];
#pragma unroll
    for (int step = 1; step < kTeam; step *= 2) sum += __shfl_xor_sync(~0u, sum, step);
    return sum;
  }

  INLINE f32 raise_top(int head, f32 top) {
    const f32 origin = origin_for(top), shrink = weight_of(top_[head], origin);
    top_[head] = top;
    total_[head] *= shrink;
#pragma unroll
    for (f32& sum : sums_[head]) sum *= shrink;
    return origin;
  }

  INLINE void take_in(int head, const f32 (&scores)[P::kKeys], const Run (&values)[P::kKeys]) {
    f32 top = top_[head];
#pragma unroll
    for (const f32 score : scores) top = fmaxf(top, score);
    const f32 origin = raise_top(head, top);
#pragma unroll
    for (int j = 0; j < P::kKeys; ++j) {
      const f32 weight = weight_of(scores[j], origin);
      total_[head] += weight;
#pragma unroll
      for (int i = 0; i < 8; ++i) sums_[head][i] += weight * values[j][i];
    }
  }

  INLINE void merge_teams(Partial& to) {
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
      f32 top = top_[head];
#pragma unroll
      for (int step = kTeam; step < 32; step *= 2)
        top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
      raise_top(head, top);
#pragma unroll
      for (int step = kTeam; step < 32; step *= 2) {
        total_[head] += __shfl_xor_sync(~0u, total_[head], step);
#pragma unroll
        for (f32& sum : sums_[head]) sum += __shfl_xor_sync(~0u, sum, step);
      }
    }
    if (team() > 0 || column() >= P::kWidth) return;
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
#pragma unroll
      for (int i = 0; i < 8; ++i) to.sums[head][column() + i] = sums_[head][i];
      if (column() == 0) to.top[head] = top_[head], to.total[head] = total_[head];
    }
  }

  template <int kCount>
  static INLINE void merge(const Partial* parts, int count, int head, int n, f32 (&sums)[kCount],
                           f32& top, f32& total) {
    top = minus_infinity(), total = 0;
#pragma unroll
    for (f32& sum : sums) sum = 0;
#pragma unroll 8
    for (int part = 0; part < count; ++part) top = fmaxf(top, parts[part].top[head]);
#pragma unroll 8
    for (int part = 0; part < count; ++part) {
      const f32 shrink = weight_of(parts[part].top[head], origin_for(top));
      total += parts[part].total[head] * shrink;
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] += parts[part].sums[head][n + i] * shrink;
    }
  }

  INLINE void finish(const Partial* parts) const {
    const int head = threadIdx.x / (P::kWidth / 8), n = threadIdx.x % (P::kWidth / 8) * 8;
    if (head >= kHeads || first_head_ + head >= P::kGroup) return;
    f32 values[8], top, total;
    merge(parts, splits_, head, n, values, top, total);
    const bool zero = P::keys(a) == 0 || (P::kNanToZero && !(total > 0));
    const f32 share = 1 / total;
#pragma unroll
    for (f32& value : values) value = zero ? 0 : value * share;
    OverflowCheck<P::kChecked> check;
    finish_run<P>(a, batch_of(head), row_, Index(n), values, check);
    check.report(a);
  }

  const Arguments& a;
  u32 tile_;
  int splits_, first_head_;
  /// The first matrix of those that share the keys.
  Index group_, row_;
  f32 top_[kHeads], total_[kHeads] = {}, sums_[kHeads][8] = {};
};
