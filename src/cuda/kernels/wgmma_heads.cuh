// The loads and products that Hopper's attention kernels share, for 16-bit operands. TMA brings
// heads in slabs of 64 elements, padding them and the last block of keys with zeros. Each warpgroup
// takes 64 queries.
#pragma once

#include "hopper.cuh"
#include "running_softmax.cuh"
#include "shared_memory.cuh"

template <class P, class Arguments>
class WgmmaHeads {
 protected:
  using Index = typename P::Index;
  using Softmax = RunningSoftmax<P, Arguments, P::kWidth>;
  using Scores = f32[P::kKeys / 2];
  using Weights = u32[P::kKeys / 16][4];

  INLINE WgmmaHeads(const Arguments& arguments, const u8* shared, const TensorMap& queries,
                    const TensorMap& keys, const TensorMap& values)
      : a(arguments),
        query_map_(queries),
        key_map_(keys),
        value_map_(values),
        base_(aligned_start<Layout::kAlignment>(shared)) {}

  // A position counts the blocks of keys that have been through the ring of stages.

  /// The barriers that say that something has arrived. Each is followed by a spare one.
  INLINE u32 queries_ready() const { return base_ + kLayout.barriers; }
  INLINE u32 keys_ready(u32 position) const {
    return queries_ready() + 16 + position % P::kStages * 32;
  }
  INLINE u32 values_ready(u32 position) const { return keys_ready(position) + 16; }
  static INLINE u32 phase(u32 position) { return position / P::kStages & 1; }

  /// For one thread. `readers` arrive at each spare barrier.
  INLINE void prepare(int readers) const {
    asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1]; prefetch.tensormap [%2];" ::"l"(
                     &query_map_),
                 "l"(&key_map_), "l"(&value_map_));
    for (int i = 0; i <= 2 * P::kStages; ++i) {
      barrier_init(queries_ready() + 16 * i, 1);
      if (readers > 0) barrier_init(queries_ready() + 16 * i + 8, readers);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  INLINE void load_queries(Index batch, Index first) const {
    barrier_expect_bytes(queries_ready(), kDepthSlabs * kQuerySlab);
    for (int slab = 0; slab < kDepthSlabs; ++slab) {
      load_tile<P::kRankQueries>(base_ + slab * kQuerySlab, query_map_, queries_ready(),
                                 P::locate_queries(a, batch, first, slab));
    }
  }

  INLINE void load_keys(Index batch, int block, u32 position) const {
    barrier_expect_bytes(keys_ready(position), kDepthSlabs * kKeySlab);
    for (int slab = 0; slab < kDepthSlabs; ++slab) {
      load_tile<P::kRankKeys>(keys_at(position) + slab * kKeySlab, key_map_, keys_ready(position),
                              P::locate_keys(a, batch, block * P::kKeys, slab));
    }
  }

  INLINE void load_values(Index batch, int block, u32 position) const {
    barrier_expect_bytes(values_ready(position), kWidthSlabs * kKeySlab);
    for (int slab = 0; slab < kWidthSlabs; ++slab) {
      load_tile<P::kRankValues>(values_at(position) + slab * kKeySlab, value_map_,
                                values_ready(position),
                                P::locate_values(a, batch, block * P::kKeys, slab));
    }
  }

  /// Starts a group of products, once the keys are there.
  INLINE void start_scores(Scores& scores, int group, u32 position) const {
    const u64 queries = matrix_descriptor<128>(base_ + group * 64 * 128);
    const u64 keys = matrix_descriptor<128>(keys_at(position));
    barrier_await(keys_ready(position), phase(position));
    pin_registers(scores);
    wgmma_begin();
    P::template score<false>(scores, queries, keys);
#pragma unroll
    for (int k = 1; k < (P::kDepth + 15) / 16; ++k) {
      P::score(scores, queries + k / 4 * kQuerySlab / 16 + k % 4 * 2,
               keys + k / 4 * kKeySlab / 16 + k % 4 * 2);
    }
    wgmma_end();
  }

  static INLINE void pack(Weights& packed, const Scores& weights) {
#pragma unroll
    for (int k = 0; k < P::kKeys / 16; ++k)
      Softmax::pack(packed[k], weights, k), pin_registers(packed[k]);
  }

  INLINE void start_sums(f32 (&sums)[P::kWidth / 2], const Weights& weights, u32 position) const {
    const u64 values = matrix_descriptor<128, kKeySlab>(values_at(position));
    barrier_await(values_ready(position), phase(position));
    pin_registers(sums);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < P::kKeys / 16; ++k) P::accumulate(sums, weights[k], values + k * 128);
    wgmma_end();
  }

  const Arguments& a;

 private:
  using Layout = WgmmaAttentionLayout<int>;
  static constexpr Layout kLayout{P::kWarps, P::kKeys, P::kStages, P::kDepth, P::kWidth};
  static constexpr int kDepthSlabs = kLayout.depth_slabs, kWidthSlabs = kLayout.width_slabs;
  static constexpr int kQuerySlab = kLayout.query_slab, kKeySlab = kLayout.key_slab;

  INLINE u32 keys_at(u32 position) const {
    return base_ + kLayout.first_stage + position % P::kStages * kLayout.stage_bytes;
  }
  INLINE u32 values_at(u32 position) const { return keys_at(position) + kDepthSlabs * kKeySlab; }

  const TensorMap& query_map_;
  const TensorMap& key_map_;
  const TensorMap& value_map_;
  u32 base_;
};
