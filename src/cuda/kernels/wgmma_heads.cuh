// The loads and products that Hopper's attention kernels share. Values have 16 bits, and queries
// and keys 16 or 8. TMA brings heads in slabs of 128 bytes, padding them and the last block of keys
// with zeros. Each warpgroup takes 64 queries.
#pragma once

#include "hopper.cuh"
#include "running_softmax.cuh"
#include "shared_memory.cuh"

template <class P, class Arguments>
class WgmmaHeads {
 protected:
  using Index = typename P::Index;
  using Scores = f32[P::kKeys / 2];
  using Weights = u32[P::kKeys / 16][4];
  static constexpr int kDepthSteps = (P::kDepthBytes + 31) / 32;
  using HeldQueries = u32[kDepthSteps][4];

  INLINE WgmmaHeads(const Arguments& arguments, const u8* shared, const TensorMap& queries,
                    const TensorMap& keys, const TensorMap& values)
      : a(arguments),
        query_map_(queries),
        key_map_(keys),
        value_map_(values),
        base_(aligned_start<Layout::kAlignment>(shared)) {}

  // A position counts the blocks of keys that have been through the ring of stages, and a tile's
  // number the queries that have been through theirs.

  /// The barriers that say that something has arrived. Each is followed by a spare one.
  INLINE u32 queries_ready(u32 tile) const {
    return base_ + kLayout.barriers + tile % P::kQueryStages * 16;
  }
  INLINE u32 keys_ready(u32 position) const {
    return queries_ready(0) + 16 * P::kQueryStages + position % P::kStages * 32;
  }
  INLINE u32 values_ready(u32 position) const { return keys_ready(position) + 16; }
  static INLINE u32 phase(u32 position) { return position / P::kStages & 1; }
  static INLINE u32 query_phase(u32 tile) { return tile / P::kQueryStages & 1; }
  INLINE u32 note_of(u32 tile) const {
    return base_ + kLayout.notes + tile % P::kQueryStages * Layout::kNoteBytes;
  }

  /// For one thread. `readers` of each block that is sent to arrive at a spare barrier.
  INLINE void prepare(int readers) const {
    asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1]; prefetch.tensormap [%2];" ::"l"(
                     &query_map_),
                 "l"(&key_map_), "l"(&value_map_));
    for (int i = 0; i < P::kQueryStages + 2 * P::kStages; ++i) {
      const u32 ready = queries_ready(0) + 16 * i;
      barrier_init(ready, 1);
      if (readers > 0) barrier_init(ready + 8, readers * (i < P::kQueryStages ? 1 : P::kMulticast));
    }
    publish_barriers<P::kMulticast>();
  }

  INLINE void load_queries(Index batch, Index first, u32 tile) const {
    barrier_expect_bytes(queries_ready(tile), kLayout.query_bytes);
    for (int slab = 0; slab < kDepthSlabs; ++slab) {
      load_tile<P::kRankQueries>(queries_at(tile) + slab * kQuerySlab, query_map_,
                                 queries_ready(tile), P::locate_queries(a, batch, first, slab));
    }
  }

  INLINE void load_keys(Index batch, int block, u32 position) const {
    load_slabs<P::kRankKeys, kDepthSlabs>(
        keys_at(position), key_map_, keys_ready(position), block,
        [&](Index key, int slab) { return P::locate_keys(a, batch, key, slab); });
  }

  INLINE void load_values(Index batch, int block, u32 position) const {
    load_slabs<P::kRankValues, kWidthSlabs>(
        values_at(position), value_map_, values_ready(position), block,
        [&](Index key, int slab) { return P::locate_values(a, batch, key, slab); });
  }

  INLINE void hold_queries(HeldQueries& held, u32 tile) const {
    const u32 lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane % 16;
#pragma unroll
    for (int k = 0; k < kDepthSteps; ++k) {
      const u32 run = (k % 4 * 2 + lane / 16) ^ row % 8;
      load_matrices(held[k], queries_at(tile) + k / 4 * kQuerySlab + row * 128 + run * 16);
    }
  }

  /// Step k of a warpgroup's queries, where they lie.
  INLINE auto shared_queries(int group, u32 tile) const {
    return [start = matrix_descriptor<128>(queries_at(tile) + group * 64 * 128)](int k) {
      return start + k / 4 * kQuerySlab / 16 + k % 4 * 2;
    };
  }

  /// Starts a group of products, once the keys are there.
  template <class Queries>
  INLINE void start_scores(Scores& scores, Queries queries, u32 position) const {
    const u64 keys = matrix_descriptor<128>(keys_at(position));
    barrier_await(keys_ready(position), phase(position));
    pin_registers(scores);
    wgmma_begin();
    P::template score<false>(scores, queries(0), keys);
#pragma unroll
    for (int k = 1; k < kDepthSteps; ++k)
      P::score(scores, queries(k), keys + k / 4 * kKeySlab / 16 + k % 4 * 2);
    wgmma_end();
  }

  static INLINE void pack(Weights& packed, const Scores& weights) {
#pragma unroll
    for (int k = 0; k < P::kKeys / 16; ++k)
      pack_weights<typename P::Operand>(packed[k], weights, k), pin_registers(packed[k]);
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
  static constexpr Layout kLayout{P::kWarps,       P::kKeys,       P::kStages,
                                  P::kQueryStages, P::kDepthBytes, P::kWidth};
  static constexpr int kDepthSlabs = kLayout.depth_slabs, kWidthSlabs = kLayout.width_slabs;
  static constexpr int kQuerySlab = kLayout.query_slab, kKeySlab = kLayout.key_slab;

  /// Each block of a pair loads half of the rows, for both.
  template <int kRank, int kSlabs, class Locate>
  static INLINE void load_slabs(u32 to, const TensorMap& map, u32 ready, int block, Locate locate) {
    const int row = blockIdx.x % P::kMulticast * (P::kKeys / P::kMulticast);
    barrier_expect_bytes(ready, kSlabs * kKeySlab);
    for (int slab = 0; slab < kSlabs; ++slab) {
      load_tile<kRank, P::kMulticast>(to + slab * kKeySlab + row * 128, map, ready,
                                      locate(block * P::kKeys + row, slab));
    }
  }

  INLINE u32 queries_at(u32 tile) const {
    return base_ + tile % P::kQueryStages * kLayout.query_bytes;
  }
  INLINE u32 keys_at(u32 position) const {
    return base_ + kLayout.first_stage + position % P::kStages * kLayout.stage_bytes;
  }
  INLINE u32 values_at(u32 position) const { return keys_at(position) + kDepthSlabs * kKeySlab; }

  const TensorMap& query_map_;
  const TensorMap& key_map_;
  const TensorMap& value_map_;
  u32 base_;
};
