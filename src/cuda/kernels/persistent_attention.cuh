// Attention on Hopper for long sequences: one block stays on each SM, and one of its warps loads
// for the rest. A warpgroup starts the scores of one block of keys together with the sums of the
// block before, even across tiles, so its softmax runs beside those sums. Warpgroups may also start
// their products strictly in turns, so that the tensor cores always have another's to do.
#pragma once

#include "wgmma_heads.cuh"

template <class P, class Arguments>
class PersistentAttention : WgmmaHeads<P, Arguments> {
  using Heads = WgmmaHeads<P, Arguments>;
  using Heads::a;
  using Index = typename P::Index;
  using Softmax = RunningSoftmax<P, Arguments, P::kWidth, !P::kOneBlock>;
  static constexpr int kGroups = P::kWarps / 4, kQueries = 16 * P::kWarps;
  /// Of the 512 registers of a lane.
  static constexpr int kProducerRegisters = kGroups == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = (512 - kProducerRegisters) / kGroups / 8 * 8;

 public:
  template <class... Maps>
  INLINE PersistentAttention(const Arguments& arguments, const u8* shared, const Maps&... maps)
      : Heads(arguments, shared, maps...) {}

  INLINE void run() const {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (threadIdx.x == 32 * P::kWarps) this->prepare(P::kWarps);
    __syncthreads();
    meet_in_cluster<P::kMulticast>();
    await_previous_kernel(a);
    if (warp >= P::kWarps) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
      if (warp == P::kWarps) produce();
      meet_in_cluster<P::kMulticast>();
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
      consume(warp / 4);
      meet_in_cluster<P::kMulticast>();
    }
  }

 private:
  struct Tile {
    Index batch, first_query;
    /// Counts this block's tiles.
    u32 number = ~0u;
    u32 step = 0;
  };

  /// Deals out the last tiles of all heads first, to the blocks forwards and backwards in turn.
  INLINE bool advance_longest_first(Tile& tile, u32 tiles) const {
    const u32 heads = P::batches(a);
    const u32 taken =
        tile.step * a.blocks + (tile.step % 2 == 0 ? blockIdx.x : a.blocks - 1 - blockIdx.x);
    if (taken >= heads * tiles) return false;
    tile = {Index(taken % heads), Index((tiles - 1 - taken / heads) * kQueries), tile.number + 1,
            tile.step + 1};
    return true;
  }

  /// Moves on to this block's next tile, if there is one. Under a causal mask a tile's work grows
  /// with its position. Once all the heads' keys outgrow the L2 cache, a block takes two tiles at a
  /// time: one from each end of a head.
  INLINE bool advance(Tile& tile) const {
    constexpr u32 kMostCachedRounds = 4;
    constexpr bool kBothEnds = P::kSpansVary;
    const u32 tiles = (P::rows(a) - 1) / (kQueries * P::kMulticast) + 1;
    if (kBothEnds && P::batches(a) * tiles <= kMostCachedRounds * a.blocks)
      return advance_longest_first(tile, tiles);
    const u32 shares = kBothEnds ? (tiles + 1) / 2 : tiles, all = P::batches(a) * shares;
    const u32 taken = (blockIdx.x + (tile.step >> kBothEnds) * a.blocks) / P::kMulticast;
    if (taken >= all) return false;
    const u32 share = a.backwards ? all - 1 - taken : taken;
    const u32 near = share % shares, far = tiles - 1 - near;
    const u32 own = kBothEnds && tile.step % 2 == 1 ? near : far;
    tile = {Index(share / shares),
            Index((own * P::kMulticast + blockIdx.x % P::kMulticast) * kQueries), tile.number + 1,
            tile.step + (kBothEnds && near == far ? 2 : 1)};
    return true;
  }

  /// The barrier that says that every warp has read what `ready` announced.
  static INLINE u32 freed(u32 ready) { return ready + 8; }
  static INLINE void release(u32 ready) { barrier_arrive_in_each<P::kMulticast>(freed(ready)); }
  INLINE void release_queries(const Tile& tile) const {
    __syncwarp();
    barrier_arrive_in_each<1>(freed(this->queries_ready(tile.number)));
  }
  static INLINE void await_freed(u32 ready, u32 position) {
    barrier_await(freed(ready), Heads::phase(position) ^ 1);
  }

  /// The whole warp finds each tile's blocks, and so the whole warp waits.
  INLINE void produce() const {
    u32 position = 0;
#pragma unroll 1
    for (Tile tile; advance(tile);) {
      const KeyBlocks<P> blocks(a, tile.batch, tile.first_query);
#pragma unroll 1
      for (int block = blocks.first; block < blocks.end; ++block, ++position) {
        await_freed(this->keys_ready(position), position);
        if (is_elected()) this->load_keys(tile.batch, block, position);
        if (block == blocks.first) {
          barrier_await(freed(this->queries_ready(tile.number)),
                        Heads::query_phase(tile.number) ^ 1);
          if (is_elected()) {
            if constexpr (P::kHasSpans) blocks.write(this->note_of(tile.number));
            this->load_queries(tile.batch, tile.first_query, tile.number);
          }
        }
        await_freed(this->values_ready(position), position);
        if (is_elected()) this->load_values(tile.batch, block, position);
      }
    }
    // The other block of a pair signals this one's barriers, so this one must outlive the last.
#pragma unroll 1
    for (int i = 0; P::kMulticast > 1 && i < P::kStages; ++i, ++position) {
      await_freed(this->keys_ready(position), position);
      await_freed(this->values_ready(position), position);
    }
  }

  static INLINE void await_turn(int group) {
    if constexpr (P::kTurns) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
  }
  static INLINE void pass_turn(int group) {
    if constexpr (P::kTurns)
      asm volatile("bar.arrive %0, 256;" ::"r"(group + 1 == kGroups ? 1 : group + 2) : "memory");
  }

  INLINE void consume(int group) const {
    Tile tile;
    if (!advance(tile)) return;
    Softmax softmax(a, tile.batch, tile.first_query);
    KeyBlocks<P> blocks(a);
    typename Heads::HeldQueries held;
    typename Heads::Scores scores;
    typename Heads::Weights weights;
    u32 position = 0;
    int block;
    const auto enter_tile = [&] {
      barrier_await(this->queries_ready(tile.number), Heads::query_phase(tile.number));
      if constexpr (P::kHasSpans) blocks.read(this->note_of(tile.number));
      if constexpr (P::kHoldsQueries) this->hold_queries(held, tile.number), release_queries(tile);
      block = blocks.first;
    };
    const auto start_scores = [&] {
      if constexpr (P::kHoldsQueries) {
        this->start_scores(scores, [&](int k) -> const u32(&)[4] { return held[k]; }, position);
      } else {
        this->start_scores(scores, this->shared_queries(group, tile.number), position);
      }
    };
    const auto weigh = [&] {
      pin_registers(scores);
      release(this->keys_ready(position));
      if (!P::kHoldsQueries && block + 1 == blocks.end) release_queries(tile);
      softmax.weigh(scores, block, blocks, [&](int i) { return softmax.bias_of(block, i); });
      pin_registers(scores);
    };
    const auto end_sums = [&](u32 of) {
      wgmma_await<0>();
      pin_registers(softmax.sums);
      release(this->values_ready(of));
    };

    if (group == kGroups - 1) pass_turn(group);
    enter_tile();
    start_scores();
    wgmma_await<0>();
    weigh();
    Heads::pack(weights, scores);
#pragma unroll 1
    for (;;) {
      const bool crosses = P::kOneBlock || ++block == blocks.end;
      const auto ended = softmax.rows;
      if (crosses) {
        if (!advance(tile)) break;
        softmax.begin(tile.batch, tile.first_query);
        enter_tile();
      }
      await_turn(group);
      ++position;
      start_scores();
      this->start_sums(softmax.sums, weights, position - 1);
      pass_turn(group);
      wgmma_await<1>();
      weigh();
      // This is long past. Its loop keeps the compiler from waiting for the sums before weighing.
      barrier_await(this->values_ready(position - 1), Heads::phase(position - 1));
      end_sums(position - 1);
      Heads::pack(weights, scores);
      if (crosses) {
        softmax.finish(ended);
        softmax.clear_sums();
      } else {
        softmax.rescale();
      }
    }
    this->start_sums(softmax.sums, weights, position);
    end_sums(position);
    softmax.finish();
    // The last turn that was passed is taken, so that no barrier is left half full.
    if (group == 0) await_turn(group);
  }
};
