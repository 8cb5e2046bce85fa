// Attention on Hopper in small blocks, so that several share an SM and one's softmax hides behind
// another's products.
#pragma once

#include "wgmma_heads.cuh"

template <class P, class Arguments>
class WgmmaAttention : WgmmaHeads<P, Arguments> {
  using Heads = WgmmaHeads<P, Arguments>;
  using Heads::a;
  using Softmax = RunningSoftmax<P, Arguments, P::kWidth>;

 public:
  template <class... Maps>
  INLINE WgmmaAttention(const Arguments& arguments, const u8* shared, const Maps&... maps)
      : Heads(arguments, shared, maps...) {
    locate_queries<P>(a, batch_, first_query_);
  }

  INLINE void run() const {
    const int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
    if (threadIdx.x == 0) this->prepare(0);
    __syncthreads();
    await_previous_kernel(a);
    if (threadIdx.x == 0) this->load_queries(batch_, first_query_, 0);
    __syncwarp();
    const KeyBlocks<P> blocks(a, batch_, first_query_);
    Softmax softmax(a, batch_, first_query_);
    int start = 0;
#pragma unroll 1
    do {
      attend(softmax, blocks, group, start);
      start += blocks.count();
    } while (softmax.starts_over(blocks));
    softmax.finish();
  }

 private:
  INLINE void attend(Softmax& softmax, const KeyBlocks<P>& blocks, int group, int start) const {
#pragma unroll 1
    for (int i = 0; i < lesser(blocks.count(), P::kStages); ++i)
      load_block(blocks.first + i, start + i);
#pragma unroll 1
    for (int i = 0; i < blocks.count(); ++i) {
      const int block = blocks.first + i, position = start + i;
      typename Heads::Scores bias, scores;
      if (softmax.needs_bias(block, blocks)) softmax.load_bias(bias, block);
      if (i == 0) barrier_await(this->queries_ready(0), 0);
      this->start_scores(scores, this->shared_queries(group, 0), position);
      wgmma_await<0>();
      pin_registers(scores);
      softmax.weigh(scores, block, blocks, [&](int j) { return bias[j]; });
      softmax.rescale();
      typename Heads::Weights weights;
      Heads::pack(weights, scores);
      this->start_sums(softmax.sums, weights, position);
      wgmma_await<0>();
      pin_registers(softmax.sums);
      if (block + P::kStages < blocks.end) {
        __syncthreads();
        load_block(block + P::kStages, position + P::kStages);
      }
    }
  }

  INLINE void load_block(int block, int position) const {
    if (threadIdx.x == 0) {
      this->load_keys(batch_, block, position);
      this->load_values(batch_, block, position);
    }
    __syncwarp();
  }

  typename P::Index batch_, first_query_;
};
