// Attention with mma.sync, for 16-bit and TF32 operands of any length and layout.
#pragma once

#include "copies.cuh"
#include "running_softmax.cuh"
#include "shared_memory.cuh"

template <class P, class Arguments>
class MmaAttention {
  using Index = typename P::Index;
  using T = typename P::Operand;
  static constexpr int kQueries = 16 * P::kWarps;
  static constexpr MmaAttentionLayout<int> kLayout{P::kWarps, P::kKeys,  P::kStages,
                                                   P::kDepth, P::kWidth, sizeof(T)};
  static constexpr int kPerRun = 16 / sizeof(T);
  static constexpr int kDepth = kLayout.padded_depth, kWidth = kLayout.padded_width;
  static constexpr int kKeyPitch = kLayout.key_pitch, kValuePitch = kLayout.value_pitch;
  using Softmax = RunningSoftmax<P, Arguments, kWidth>;
  static constexpr int kThreads = 32 * P::kWarps;
  /// The copies that a thread makes.
  template <int kRows, int kPitch>
  static constexpr int kRounds = (kRows * (kPitch / 16 - 1) + kThreads - 1) / kThreads;
  static constexpr int kKeyRounds = kRounds<P::kKeys, kKeyPitch>;
  static_assert(kAsyncCopies || P::kStages == 1);

 public:
  INLINE MmaAttention(const Arguments& arguments, const u8* shared)
      : a(arguments), base_(shared_address(shared)) {
    locate_queries<P>(a, batch_, first_query_);
  }

  INLINE void run() {
    await_previous_kernel(a);
    Copies<kRounds<kQueries, kKeyPitch>> queries;
    queries.aim(base_);
    copy_rows<kQueries, P::kDepth, kKeyPitch>(queries, 0, 0, first_query_, P::rows(a),
                                              [&](Index row) { return P::query(a, batch_, row); });
    const KeyBlocks<P> blocks(a, batch_, first_query_);
    copy_first_blocks(blocks);
    queries.land();

    Softmax softmax(a, batch_, first_query_);
#pragma unroll 1
    for (;; copy_first_blocks(blocks)) {
      attend(softmax, blocks);
      if (!softmax.starts_over(blocks)) break;
    }
    softmax.finish();
  }

 private:
  INLINE void copy_first_blocks(const KeyBlocks<P>& blocks) {
#pragma unroll 1
    for (int i = 0; i < P::kStages; ++i) copy_block(blocks.first + i, blocks.end);
  }

  INLINE void attend(Softmax& softmax, const KeyBlocks<P>& blocks) {
    const bool has_queries = first_query_ + warp() * 16 < P::rows(a);
#pragma unroll 1
    for (int block = blocks.first; block < blocks.end; ++block) {
      f32 bias[P::kKeys / 2];
      if (has_queries && softmax.needs_bias(block, blocks)) softmax.load_bias(bias, block);
      copies_.land();
      await_copies<P::kStages - 1>();
      __syncthreads();
      // Copies that wait in registers need no free stage.
      if constexpr (!kAsyncCopies) copy_block(block + 1, blocks.end);
      if (has_queries) {
        f32 scores[P::kKeys / 2] = {};
        score(scores, block);
        softmax.weigh(scores, block, blocks, [&](int i) { return bias[i]; });
        softmax.rescale();
        if constexpr (kSame<T, f32>) {
          accumulate_tf32(softmax.sums, scores, block);
        } else {
          accumulate(softmax.sums, scores, block);
        }
      }
      if (block + P::kStages < blocks.end) __syncthreads();
      if constexpr (kAsyncCopies) copy_block(block + P::kStages, blocks.end);
    }
    await_copies<0>();
  }

  static INLINE int lane() { return threadIdx.x % 32; }
  static INLINE int warp() { return threadIdx.x / 32; }
  INLINE u32 keys_of(int block) const {
    return base_ + kLayout.first_stage + block % P::kStages * kLayout.stage_bytes;
  }
  INLINE u32 values_of(int block) const { return keys_of(block) + P::kKeys * kKeyPitch; }

  /// To `offset` in what `copies` aims at, as its copies from `first_copy` on.
  template <int kRows, int kColumns, int kPitch, class Copier, class Row>
  static INLINE void copy_rows(Copier& copies, int first_copy, u32 offset, Index first, Index count,
                               Row row_at) {
    constexpr int kChunks = kPitch / 16 - 1;
#pragma unroll
    for (int round = 0; round < kRounds<kRows, kPitch>; ++round) {
      const u32 item = round * kThreads + threadIdx.x, row = item / kChunks, chunk = item % kChunks;
      const bool valid = first + Index(row) < count && kPerRun * chunk < kColumns;
      copies.start(first_copy + round, offset + row * kPitch + 16 * chunk,
                   row_at(valid ? first + Index(row) : 0) + (valid ? kPerRun * chunk : 0), valid,
                   (round + 1) * kThreads <= kRows * kChunks || row < kRows);
    }
  }

  INLINE void copy_block(int block, int end) {
    if (block < end) {
      const Index first = block * P::kKeys;
      copies_.aim(keys_of(block));
      copy_rows<P::kKeys, P::kDepth, kKeyPitch>(copies_, 0, 0, first, P::keys(a),
                                                [&](Index row) { return P::key(a, batch_, row); });
      copy_rows<P::kKeys, P::kWidth, kValuePitch>(
          copies_, kKeyRounds, P::kKeys * kKeyPitch, first, P::keys(a),
          [&](Index row) { return P::value(a, batch_, row); });
    }
    commit_copies();
  }

  INLINE void score(f32 (&scores)[P::kKeys / 2], int block) const {
#pragma unroll
    for (int k = 0; k < kDepth / (2 * kPerRun); ++k) {
      u32 queries[4];
      load_matrices(queries,
                    base_ + (warp() * 16 + lane() % 16) * kKeyPitch + 32 * k + lane() / 16 * 16);
      round_operand<T>(queries);
#pragma unroll
      for (int pair = 0; pair < P::kKeys / 16; ++pair) {
        u32 keys[4];
        load_matrices(keys, keys_of(block) +
                                (16 * pair + lane() / 16 * 8 + lane() % 8) * kKeyPitch + 32 * k +
                                lane() / 8 % 2 * 16);
        round_operand<T>(keys);
        mma<T>(part_of<4>(scores + 8 * pair), queries, keys[0], keys[1]);
        mma<T>(part_of<4>(scores + 8 * pair + 4), queries, keys[2], keys[3]);
      }
    }
  }

  INLINE void accumulate(f32 (&sums)[kWidth / 2], const f32 (&weights)[P::kKeys / 2],
                         int block) const {
#pragma unroll
    for (int k = 0; k < P::kKeys / 16; ++k) {
      u32 packed[4];
      pack_weights<T>(packed, weights, k);
#pragma unroll
      for (int pair = 0; pair < kWidth / 16; ++pair) {
        u32 values[4];
        load_matrices_transposed(values, values_of(block) + (16 * k + lane() % 16) * kValuePitch +
                                             32 * pair + lane() / 16 * 16);
        mma<T>(part_of<4>(sums + 8 * pair), packed, values[0], values[1]);
        mma<T>(part_of<4>(sums + 8 * pair + 4), packed, values[2], values[3]);
      }
    }
  }

  /// A lane holds the weights of keys 2 t and 2 t + 1, where the product expects t and t + 4. The
  /// order of a sum's terms is free, so the values are read in the weights' order.
  INLINE void accumulate_tf32(f32 (&sums)[kWidth / 2], const f32 (&weights)[P::kKeys / 2],
                              int block) const {
    const u32 own = values_of(block) + lane() % 4 * 2 * kValuePitch + lane() / 4 * 4;
#pragma unroll
    for (int k = 0; k < P::kKeys / 8; ++k) {
      u32 left[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) left[i] = __float_as_uint(weights[4 * k + i % 2 * 2 + i / 2]);
      round_operand<T>(left);
#pragma unroll
      for (int fragment = 0; fragment < kWidth / 8; ++fragment) {
        const u32 from = own + 8 * k * kValuePitch + 32 * fragment;
        u32 values[2] = {load_shared_word(from), load_shared_word(from + kValuePitch)};
        round_operand<T>(values);
        mma<T>(part_of<4>(sums + 4 * fragment), left, values[0], values[1]);
      }
    }
  }

  const Arguments& a;
  u32 base_;
  Index batch_, first_query_;
  Copies<kKeyRounds + kRounds<P::kKeys, kValuePitch>> copies_;
};
