// Two or three products in a row on Hopper, of which all but the first are over each row alone.
//
//   head   a narrow product or convolution, whose whole result a warpgroup holds
//   body   a product of any width, taken a tile of columns at a time
//   tail   a narrow product, to whose sums each of those tiles adds
//
// There is a head, or a tail, or both. Each warpgroup takes 64 rows through them all, and a result
// is the left operand of the next product where it lies, in registers. One thread feeds a ring with
// the first product's rows. Another feeds one with the weights, unless they all stay in shared
// memory. Blocks are persistent. Two may form a cluster, and each fetch half of the weights for
// both.
#pragma once

#include "chain_links.cuh"

/// A ring of stages, as one of its threads sees it. Each has a barrier for full and one for empty.
/// It is empty once it has been released in all the `kBlocks` that fill it.
template <int kStages, int kStageBytes, int kBlocks = 1>
class Ring {
 public:
  INLINE Ring(u32 start, u32 barriers) : start_(start), barriers_(barriers) {}

  INLINE void init(int readers) const {
    for (int i = 0; i < kStages; ++i)
      barrier_init(full(i), 1), barrier_init(full(i) + 8, kBlocks * readers);
  }
  INLINE u32 stage(u32 position) const { return start_ + position % kStages * kStageBytes; }
  INLINE u32 full(u32 position) const { return barriers_ + position % kStages * 16; }

  /// For the producer: the next position, once its stage is empty.
  INLINE u32 fill(int bytes) {
    await_empty(next_);
    barrier_expect_bytes(full(next_), bytes);
    return next_++;
  }

  /// For the producer, whose block must outlive the other's last release.
  INLINE void drain() const {
#pragma unroll 1
    for (int i = 0; i < kStages; ++i) await_empty(next_ + i);
  }

  /// The next stage, once it is full.
  INLINE u32 take() {
    barrier_await(full(next_), next_ / kStages & 1);
    return stage(next_++);
  }
  /// The stage that was taken `back` takes ago, where 1 is the last.
  INLINE u32 taken(int back) const { return stage(next_ - back); }
  INLINE void release(int back) const { barrier_arrive_in_each<kBlocks>(full(next_ - back) + 8); }

 private:
  INLINE void await_empty(u32 position) const {
    barrier_await(full(position) + 8, (position / kStages & 1) ^ 1);
  }

  u32 start_, barriers_, next_ = 0;
};

template <class P, class Arguments>
class ChainedProducts {
  using Index = typename P::Index;
  using Head = typename P::Head;
  using Body = typename P::Body;
  using Tail = typename P::Tail;
  using HeadTile = LinkTile<Head>;
  using BodyTile = LinkTile<Body>;
  using TailTile = LinkTile<Tail>;
  static constexpr int kWarps = 4 * P::kWarpgroups, kTileRows = 64 * P::kWarpgroups;
  static constexpr int kTurns = Body::kPaddedColumns / Body::kTileColumns;
  static constexpr bool kKeeps = P::kWeightStages == 0;
  /// Whether the ring of rows serves every turn from one load.
  static constexpr bool kHoldsRows = !P::kHasHead && kTurns > 1 && P::kStages >= P::kIterations;
  static constexpr int kFirstPieces = P::kIterations * P::kSharedTaps;

 public:
  INLINE ChainedProducts(const Arguments& arguments, u8* shared)
      : a(arguments),
        base_(aligned_start<1024>(shared)),
        tables_(shared + (base_ - shared_address(shared)) + P::kTablesAt),
        rows_(base_, base_ + P::kBarriersAt),
        weights_(base_ + P::kWeightsAt, base_ + P::kBarriersAt + 16 * P::kStages),
        tiles_(((P::tiled_rows(a) - 1) / (kTileRows * P::kMulticast) + 1) * P::kMulticast) {}

  INLINE void run(const TensorMap& rows, const ChainedOptions& options) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (threadIdx.x == 32 * kWarps) {
      asm volatile("prefetch.tensormap [%0];" ::"l"(&rows));
      rows_.init(kWarps), weights_.init(kWarps);
      publish_barriers<P::kMulticast>();
    }
    __syncthreads();
    meet_in_cluster<P::kMulticast>();
    if (warp >= kWarps) {
      if constexpr (P::kWideRegisters > 0)
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(P::kProducerRegisters));
      if (warp > kWarps + 1 || !is_elected()) return;
      if (warp == kWarps) {
        feed_rows(rows, options.prefetches);
      } else {
        feed_weights(options.weights);
      }
      meet_in_cluster<P::kMulticast>();
    } else {
      if constexpr (P::kWideRegisters > 0)
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(P::kWideRegisters));
      consume(warp);
      meet_in_cluster<P::kMulticast>();
    }
  }

 private:
  INLINE int first_row(u32 tile) const {
    return (a.backwards ? tiles_ - 1 - tile : tile) * kTileRows;
  }

  INLINE void feed_rows(const TensorMap& map, bool prefetches) {
    await_previous_kernel(a);
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < tiles_; tile += a.blocks) {
      const int m = first_row(tile);
#pragma unroll 1
      for (int turn = 0; turn < (P::kHasHead || kHoldsRows ? 1 : kTurns); ++turn) {
#pragma unroll 1
        for (int iteration = 0; iteration < P::kIterations; ++iteration) {
          const u32 at = rows_.fill(P::kLoadedBytes);
          const Coordinates from = P::locate_rows(a, 0, m, 0, iteration);
          if constexpr (P::kIm2col) {
            load_patch<P::kRank>(rows_.stage(at), map, rows_.full(at), from);
          } else {
            load_tile<P::kRank>(rows_.stage(at), map, rows_.full(at), from);
          }
        }
      }
      if (!prefetches) continue;
      // What the epilogues read of these rows. Only a hint, so shared taps may shift it a little.
      const f32 share = f32(Body::rows(a)) / f32(P::tiled_rows(a));
      const Index from = lesser(Index(m * share), Body::rows(a));
      P::prefetch_rows(a, from, lesser(Index((m + kTileRows) * share), Body::rows(a)) - from);
    }
  }

  /// They lie in the order of their use, and do not depend on the previous kernel.
  INLINE void feed_weights(const u8* weights) {
    if constexpr (kKeeps)
      return load_all(weights_.stage(0), weights, P::kWeightBytes, weights_.full(0));
    const u8* from;
    const auto feed = [&](int pieces, int bytes) {
#pragma unroll 1
      for (int i = 0; i < pieces; ++i, from += bytes) {
        const u32 at = weights_.fill(bytes);
        if constexpr (P::kMulticast > 1) {
          const u32 half = blockIdx.x % 2 * bytes / 2;
          load_bytes_for_pair(weights_.stage(at) + half, from + half, bytes / 2, weights_.full(at));
        } else {
          load_bytes(weights_.stage(at), from, bytes, weights_.full(at));
        }
      }
    };
    prefetch_bytes(weights, P::kWeightBytes, blockIdx.x, a.blocks);
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < tiles_; tile += a.blocks) {
      from = weights;
      if constexpr (P::kHasHead) feed(kFirstPieces, Head::kPieceBytes);
#pragma unroll 1
      for (int turn = 0; turn < kTurns; ++turn) {
        feed(P::kHasHead ? 1 : kFirstPieces, Body::kPieceBytes);
        if constexpr (P::kHasTail) feed(1, Tail::kPieceBytes);
      }
    }
    if constexpr (P::kMulticast > 1) weights_.drain();
  }

  template <class L>
  INLINE u64 take_weights() {
    if constexpr (kKeeps) kept_ += L::kPieceBytes;
    return matrix_descriptor<L::kRowBytes>(kKeeps ? kept_ - L::kPieceBytes : weights_.take());
  }
  INLINE void release_weights(int back) const {
    if constexpr (!kKeeps) weights_.release(back);
  }

  /// The first product, or a turn of it. The products of an earlier turn's tail may be in flight.
  template <class L>
  INLINE void multiply_rows(typename LinkTile<L>::Sums& sums, int group, int turn) {
    // Otherwise the sums must start as zeros.
    constexpr bool kUnrolled = P::kIterations <= 4;
    const bool frees_rows = !kHoldsRows || turn == kTurns - 1;
    if constexpr (!kUnrolled) {
#pragma unroll
      for (auto& sum : sums) sum = 0;
    }
    pin_registers(sums);
#pragma unroll(kUnrolled ? P::kIterations : 1)
    for (int iteration = 0; iteration < P::kIterations; ++iteration) {
      const bool is_new = !kHoldsRows || turn == 0;
      const u32 stage = is_new ? rows_.take() : rows_.taken(P::kIterations - iteration);
      const u64 left = matrix_descriptor<L::kRowBytes>(stage + group * 64 * L::kRowBytes);
#pragma unroll
      for (int tap = 0; tap < P::kSharedTaps; ++tap) {
        const u64 right = take_weights<L>();
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < L::kRowBytes / 32; ++k) {
          const u64 own = left + tap * P::kTapRows * L::kRowBytes / 16 + 2 * k;
          if (kUnrolled && iteration + tap + k == 0) {
            L::template wgmma<false>(sums, own, right);
          } else {
            L::wgmma(sums, own, right + 2 * k);
          }
        }
        wgmma_end(), wgmma_await<1>();
        if (iteration + tap > 0 || (P::kHasTail && turn > 0)) release_weights(2);
        if (!kHoldsRows && tap == 0 && iteration > 0) rows_.release(2);
      }
    }
    wgmma_await<0>();
    pin_registers(sums);
    release_weights(1);
#pragma unroll
    for (int back = kHoldsRows ? P::kIterations : 1; back > 0; --back) {
      if (frees_rows) rows_.release(back);
    }
  }

  /// Adds the product of 64 bytes of each row, which are group `group` of the link before.
  template <class L, bool kAdds = true>
  static INLINE void multiply_handed(typename LinkTile<L>::Sums& sums, const u32 (&left)[2][4],
                                     u64 weights, int group) {
    const int at = 64 * group;
    const u64 right =
        weights + (at / L::kRowBytes * L::kTileColumns * L::kRowBytes + at % L::kRowBytes) / 16;
    L::template wgmma<kAdds>(sums, left[0], right);
    L::wgmma(sums, left[1], right + 2);
  }

  static INLINE void as_operand(u32 (&left)[2][4], const uint4 (&handed)[2]) {
    as_fragments(left, handed);
    pin_registers(left[0]), pin_registers(left[1]);
  }

  /// ptxas 13.0 may give away the registers of a left operand that a loop reads but never changes.
  /// So each seems to change: by a zero that it cannot know of.
  INLINE void keep_alive(u32 (&operands)[HeadTile::kGroups][2][4]) const {
#pragma unroll
    for (int i = 0; i < 2 * HeadTile::kGroups; ++i)
      asm volatile("xor.b32 %0, %0, %1;" : "+r"(operands[i / 2][i % 2][0]) : "r"(a.blocks >> 31));
  }

  template <class Tile>
  INLINE void fetch_first_tile(const Index (&m)[2],
                               typename Tile::Fetched (&fetched)[Tile::kGroups]) const {
#pragma unroll
    for (int i = 0; i < Tile::kGroups; ++i) Tile::fetch(a, m, 0, i, fetched[i]);
  }

  /// The epilogue of the tile from column `first`. `take` is given what each group hands on.
  template <class L, class Tile = LinkTile<L>, class Take>
  INLINE void finish_tile(const Index (&m)[2], int first, const typename Tile::Sums& sums,
                          const typename Tile::Fetched (&fetched)[Tile::kGroups], Take take) const {
#pragma unroll
    for (int pair = 0; pair < Tile::kGroups; pair += 2) {
      OverflowCheck<4 * L::kChecked> check;
#pragma unroll
      for (int i = pair; i < lesser(pair + 2, Tile::kGroups); ++i) {
        typename Tile::Handed handed;
        Tile::finish(a, tables_, m, first, i, sums, fetched[i], check, handed);
        take(i, handed);
      }
      check.report(a);
    }
  }

  /// For a head or a tail, which is one tile.
  template <class L, class Tile = LinkTile<L>, class Take>
  INLINE void finish_whole(const Index (&m)[2], const typename Tile::Sums& sums, Take take) const {
    typename Tile::Fetched fetched[Tile::kGroups];
    fetch_first_tile<Tile>(m, fetched);
    finish_tile<L>(m, 0, sums, fetched, take);
  }

  INLINE void take_tile(int group, const Index (&m)[2]) {
    kept_ = weights_.stage(0);
    typename BodyTile::Fetched fetched[BodyTile::kGroups];
    fetch_first_tile<BodyTile>(m, fetched);

    u32 of_head[HeadTile::kGroups][2][4];
    if constexpr (P::kHasHead) {
      typename HeadTile::Sums sums;
      multiply_rows<Head>(sums, group, 0);
      finish_whole<Head>(m, sums, [&](int i, const auto& bytes) { as_operand(of_head[i], bytes); });
    }

    typename TailTile::Sums totals = {};
    if constexpr (P::kHasTail) pin_registers(totals);
#pragma unroll 1
    for (int turn = 0; turn < kTurns; ++turn) {
      typename BodyTile::Sums sums;
      if constexpr (P::kHasHead) {
        const u64 weights = take_weights<Body>();
        pin_registers(sums);
        wgmma_begin();
        multiply_handed<Body, false>(sums, of_head[0], weights, 0);
#pragma unroll
        for (int i = 1; i < HeadTile::kGroups; ++i)
          multiply_handed<Body>(sums, of_head[i], weights, i);
        wgmma_end(), wgmma_await<0>();
        pin_registers(sums);
        if constexpr (kTurns > 1) keep_alive(of_head);
        if (P::kHasTail && turn > 0) release_weights(2);
        release_weights(1);
      } else {
        multiply_rows<Body>(sums, group, turn);
      }

      const int first = turn * Body::kTileColumns;
      u32 left[BodyTile::kGroups][2][4];
      finish_tile<Body>(m, first, sums, fetched, [&](int i, const auto& handed) {
        if constexpr (P::kHasTail) as_operand(left[i], handed);
        if (turn + 1 < kTurns) BodyTile::fetch(a, m, first + Body::kTileColumns, i, fetched[i]);
      });
      if constexpr (P::kHasTail) {
        const u64 weights = take_weights<Tail>();
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < BodyTile::kGroups; ++i)
          multiply_handed<Tail>(totals, left[i], weights, i);
        wgmma_end();
      }
    }
    if constexpr (P::kHasTail) {
      wgmma_await<0>();
      pin_registers(totals);
      release_weights(1);
      finish_whole<Tail>(m, totals, [](int, const auto&) {});
    }
  }

  INLINE void consume(int warp) {
    // Different warps begin them, so that their loads overlap.
    constexpr int kThreads = 32 * kWarps;
    ColumnTable<Body>::fill(a, tables_, threadIdx.x, kThreads);
    if constexpr (P::kHasHead)
      ColumnTable<Head>::fill(a, tables_, (threadIdx.x + 32) % kThreads, kThreads);
    if constexpr (P::kHasTail)
      ColumnTable<Tail>::fill(a, tables_, (threadIdx.x + 64) % kThreads, kThreads);
    meet_at<kThreads>(1);
    if constexpr (kKeeps) barrier_await(weights_.full(0), 0);
    await_previous_kernel(a);
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < tiles_; tile += a.blocks) {
      const int row = first_row(tile) + 16 * warp + threadIdx.x % 32 / 4;
      take_tile(warp / 4, {P::result_row(a, row), P::result_row(a, row + 8)});
    }
  }

  const Arguments& a;
  u32 base_;
  u8* tables_;
  Ring<P::kStages, P::kStageBytes> rows_;
  Ring<greater(P::kWeightStages, 1), P::kWeightStageBytes, P::kMulticast> weights_;
  u32 tiles_;
  /// Where the next piece lies, if the weights stay.
  u32 kept_;
};
