// Attention on Hopper for long sequences: one block stays on each SM, and one of its warps loads
// for the rest, across tiles. A warpgroup starts the scores of one block of keys together with the
// sums of the block before, so its softmax runs beside those sums. Warpgroups may also start their
// products strictly in turns, so that the tensor cores always have another's to do.
#pragma once

#include "wgmma_heads.cuh"

template <class P, class Arguments>
class PersistentAttention : WgmmaHeads<P, Arguments> {
  using Heads = WgmmaHeads<P, Arguments>;
  using Heads::a;
  using Index = typename P::Index;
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
    await_previous_kernel(a);
    if (warp >= P::kWarps) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
      if (warp == P::kWarps) produce();
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
      consume(warp / 4);
    }
  }

 private:
  /// Under a causal mask a tile's work grows with its position, so a block takes two at a time:
  /// one from each end of a head.
  template <class Visit>
  INLINE void for_each_tile(Visit visit) const {
    const u32 tiles = (P::rows(a) - 1) / kQueries + 1;
    const bool pairs = P::kSpansVary && P::batches(a) * tiles > a.blocks;
    const u32 shares = pairs ? (tiles + 1) / 2 : tiles, all = P::batches(a) * shares;
#pragma unroll 1
    for (u32 step = 0;; ++step) {
      const u32 taken = blockIdx.x + (step >> pairs) * a.blocks;
      if (taken >= all) break;
      const u32 number = a.backwards ? all - 1 - taken : taken;
      const u32 near = number % shares, far = tiles - 1 - near;
      const bool second = pairs && step % 2 == 1;
      if (!second || near != far)
        visit(Index(number / shares), Index((second ? near : far) * kQueries));
    }
  }

  /// The barrier that says that every warp has read what `ready` announced.
  static INLINE u32 freed(u32 ready) { return ready + 8; }
  static INLINE void release(u32 ready) {
    if (threadIdx.x % 32 == 0) barrier_arrive(freed(ready));
  }

  INLINE void produce() const {
    u32 position = 0, tiles_done = 0;
    for_each_tile([&](Index batch, Index first_query) {
      const KeyBlocks<P> blocks(a, batch, first_query);
#pragma unroll 1
      for (int block = blocks.first; threadIdx.x % 32 == 0 && block < blocks.end; ++block) {
        barrier_await(freed(this->keys_ready(position)), Heads::phase(position) ^ 1);
        this->load_keys(batch, block, position);
        if (block == blocks.first) {
          barrier_await(freed(this->queries_ready()), ++tiles_done & 1);
          this->load_queries(batch, first_query);
        }
        barrier_await(freed(this->values_ready(position)), Heads::phase(position) ^ 1);
        this->load_values(batch, block, position++);
      }
      __syncwarp();
    });
  }

  static INLINE void await_turn(int group) {
    if constexpr (P::kTurns) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
  }
  static INLINE void pass_turn(int group) {
    if constexpr (P::kTurns)
      asm volatile("bar.arrive %0, 256;" ::"r"(group + 1 == kGroups ? 1 : group + 2) : "memory");
  }

  INLINE void consume(int group) const {
    u32 position = 0, tiles_done = 0;
    if (group == kGroups - 1) pass_turn(group);
    for_each_tile([&](Index batch, Index first_query) {
      const KeyBlocks<P> blocks(a, batch, first_query);
      typename Heads::Softmax softmax(a, batch, first_query);
      typename Heads::Scores scores;
      typename Heads::Weights weights;
      const auto weigh = [&](int block) {
        pin_registers(scores);
        release(this->keys_ready(position));
        if (block + 1 == blocks.end) release(this->queries_ready());
        softmax.weigh(scores, block, blocks.has_bias(block),
                      [&](int i) { return softmax.bias_of(block, i); });
        pin_registers(scores);
      };
      const auto end_sums = [&](u32 of) {
        wgmma_await<0>();
        pin_registers(softmax.sums);
        release(this->values_ready(of));
      };

      barrier_await(this->queries_ready(), tiles_done++ & 1);
      this->start_scores(scores, group, position);
      wgmma_await<0>();
      weigh(blocks.first);
      Heads::pack(weights, scores);
#pragma unroll 1
      for (int block = blocks.first + 1; block < blocks.end; ++block) {
        await_turn(group);
        this->start_scores(scores, group, ++position);
        this->start_sums(softmax.sums, weights, position - 1);
        pass_turn(group);
        wgmma_await<1>();
        weigh(block);
        // This is long past. Its loop keeps the compiler from waiting for the sums before weighing.
        barrier_await(this->values_ready(position - 1), Heads::phase(position - 1));
        end_sums(position - 1);
        softmax.rescale();
        Heads::pack(weights, scores);
      }
      this->start_sums(softmax.sums, weights, position);
      end_sums(position++);
      softmax.finish();
    });
    // The last turn that was passed is taken, so that no barrier is left half full.
    if (group == 0) await_turn(group);
  }
};
