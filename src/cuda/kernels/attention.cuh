// Attention on tensor cores, for 16-bit operands and any lengths. Each warp takes 16 queries
// through the keys a block at a time, keeping a running maximum and sum, so scores never leave
// registers.
#pragma once

#include "fragments.cuh"
#include "functions.cuh"

template <class P, class Arguments>
class TensorCoreAttention {
  using Index = typename P::Index;
  using T = typename P::Operand;
  static constexpr int kQueries = 16 * P::kWarps;
  // Heads are padded with zeros to whole products, and rows by 16 bytes against bank conflicts.
  static constexpr int kDepth = (P::kDepth + 15) / 16 * 16, kWidth = (P::kWidth + 15) / 16 * 16;
  static constexpr int kKeyPitch = 2 * kDepth + 16, kValuePitch = 2 * kWidth + 16;
  static constexpr int kStageBytes = P::kKeys * (kKeyPitch + kValuePitch);
  static constexpr f32 kLog2E = 1.4426950408889634f;
  /// With no bias, a positive scale can wait and join the change of base.
  static constexpr bool kScalesLate = !P::kHasBias && P::kScale > 0;

 public:
  INLINE TensorCoreAttention(const Arguments& arguments, const u8* shared)
      : a(arguments), base_(shared_address(shared)) {
    const u32 tiles = (P::rows(a) - 1) / kQueries + 1;
    const u32 block = a.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    batch_ = block / tiles;
    first_query_ = block % tiles * kQueries;
  }

  INLINE void run() {
    await_previous_kernel();
    copy_rows<kQueries, P::kDepth, kKeyPitch>(base_, first_query_, P::rows(a),
                                              [&](Index row) { return P::query(a, batch_, row); });
    const int blocks = (P::keys(a) + P::kKeys - 1) / P::kKeys;
#pragma unroll 1
    for (int block = 0; block < P::kStages; ++block) copy_block(block, blocks);

    const bool has_queries = first_query_ + warp() * 16 < P::rows(a);
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
      f32 scores[P::kKeys / 8][4];
      if (has_queries) load_bias(scores, block);
      await_copies<P::kStages - 1>();
      __syncthreads();
      if (has_queries) {
        score(scores, block, block == blocks - 1);
        weigh(scores);
        accumulate(scores, block);
      }
      if (block + P::kStages < blocks) __syncthreads();
      copy_block(block + P::kStages, blocks);
    }
    await_copies<0>();
    finish();
  }

 private:
  static INLINE int lane() { return threadIdx.x % 32; }
  static INLINE int warp() { return threadIdx.x / 32; }
  INLINE Index own_query(int half) const {
    return first_query_ + warp() * 16 + lane() / 4 + 8 * half;
  }
  static INLINE Index own_key(int block, int fragment, int i) {
    return block * P::kKeys + 8 * fragment + lane() % 4 * 2 + i % 2;
  }
  INLINE u32 keys_of(int block) const {
    return base_ + kQueries * kKeyPitch + block % P::kStages * kStageBytes;
  }
  INLINE u32 values_of(int block) const { return keys_of(block) + P::kKeys * kKeyPitch; }

  template <int kRows, int kColumns, int kPitch, class Row>
  static INLINE void copy_rows(u32 to, Index first, Index count, Row row_at) {
    constexpr int kChunks = kPitch / 16 - 1, kThreads = 32 * P::kWarps;
#pragma unroll
    for (int round = 0; round < (kRows * kChunks + kThreads - 1) / kThreads; ++round) {
      const u32 item = round * kThreads + threadIdx.x, row = item / kChunks, chunk = item % kChunks;
      if (kRows * kChunks % kThreads != 0 && row >= kRows) break;
      const bool valid = first + Index(row) < count && 8 * chunk < kColumns;
      copy_async(to + row * kPitch + 16 * chunk,
                 row_at(valid ? first + Index(row) : 0) + (valid ? 8 * chunk : 0), valid);
    }
  }

  INLINE void copy_block(int block, int blocks) const {
    if (block < blocks) {
      const Index first = block * P::kKeys;
      copy_rows<P::kKeys, P::kDepth, kKeyPitch>(keys_of(block), first, P::keys(a),
                                                [&](Index row) { return P::key(a, batch_, row); });
      copy_rows<P::kKeys, P::kWidth, kValuePitch>(
          values_of(block), first, P::keys(a), [&](Index row) { return P::value(a, batch_, row); });
    }
    commit_copies();
  }

  INLINE void load_bias(f32 (&scores)[P::kKeys / 8][4], int block) const {
    if constexpr (P::kHasBias) {
#pragma unroll
      for (int i = 0; i < P::kKeys / 2; ++i) {
        const Index key = own_key(block, i / 4, i);
        scores[i / 4][i % 4] = *P::bias(a, batch_, lesser(own_query(i % 4 / 2), P::rows(a) - 1),
                                        P::kWholeBlocks ? key : lesser(key, P::keys(a) - 1));
      }
    }
  }

  INLINE void score(f32 (&scores)[P::kKeys / 8][4], int block, bool last) const {
    f32 products[P::kKeys / 8][4] = {};
#pragma unroll
    for (int k = 0; k < kDepth / 16; ++k) {
      u32 queries[4];
      load_matrices(queries,
                    base_ + (warp() * 16 + lane() % 16) * kKeyPitch + 32 * k + lane() / 16 * 16);
#pragma unroll
      for (int pair = 0; pair < P::kKeys / 16; ++pair) {
        u32 keys[4];
        load_matrices(keys, keys_of(block) +
                                (16 * pair + lane() / 16 * 8 + lane() % 8) * kKeyPitch + 32 * k +
                                lane() / 8 % 2 * 16);
        mma<T>(products[2 * pair], queries, keys[0], keys[1]);
        mma<T>(products[2 * pair + 1], queries, keys[2], keys[3]);
      }
    }
#pragma unroll
    for (int i = 0; i < P::kKeys / 2; ++i) {
      f32& score = scores[i / 4][i % 4];
      const f32 product = products[i / 4][i % 4];
      score = kScalesLate ? product : product * P::kScale + (P::kHasBias ? score : 0);
    }
    if (!P::kWholeBlocks && last) {
#pragma unroll
      for (int i = 0; i < P::kKeys / 2; ++i) {
        if (own_key(block, i / 4, i) >= P::keys(a)) scores[i / 4][i % 4] = minus_infinity();
      }
    }
  }

  static INLINE f32 minus_infinity() { return __uint_as_float(0xFF800000); }

  /// Turns scores into weights relative to the running maximum, and rescales what came before.
  INLINE void weigh(f32 (&scores)[P::kKeys / 8][4]) {
    constexpr f32 kFactor = kScalesLate ? P::kScale * kLog2E : kLog2E;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 top = top_[half];
#pragma unroll
      for (auto& fragment : scores)
        top = fmaxf(top, fmaxf(fragment[2 * half], fragment[2 * half + 1]));
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
      const f32 origin = top == minus_infinity() ? 0 : top;
      const f32 shrink = quick::exp2((top_[half] - origin) * kFactor);
      top_[half] = top;
      total_[half] *= shrink;
#pragma unroll
      for (int i = 0; i < P::kKeys / 4; ++i) {
        // Subtracting first keeps a mask near the lowest float from overflowing.
        f32& score = scores[i / 2][2 * half + i % 2];
        total_[half] += score = quick::exp2((score - origin) * kFactor);
      }
#pragma unroll
      for (auto& fragment : sums_) fragment[2 * half] *= shrink, fragment[2 * half + 1] *= shrink;
    }
  }

  INLINE void accumulate(const f32 (&weights)[P::kKeys / 8][4], int block) {
#pragma unroll
    for (int k = 0; k < P::kKeys / 16; ++k) {
      const auto &low = weights[2 * k], &high = weights[2 * k + 1];
      const u32 packed[4] = {encode_pair<T>(low[0], low[1]), encode_pair<T>(low[2], low[3]),
                             encode_pair<T>(high[0], high[1]), encode_pair<T>(high[2], high[3])};
#pragma unroll
      for (int pair = 0; pair < kWidth / 16; ++pair) {
        u32 values[4];
        load_matrices_transposed(values, values_of(block) + (16 * k + lane() % 16) * kValuePitch +
                                             32 * pair + lane() / 16 * 16);
        mma<T>(sums_[2 * pair], packed, values[0], values[1]);
        mma<T>(sums_[2 * pair + 1], packed, values[2], values[3]);
      }
    }
  }

  INLINE void finish() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 total = total_[half] + __shfl_xor_sync(~0u, total_[half], 1);
      total += __shfl_xor_sync(~0u, total, 2);
      const bool zero = P::keys(a) == 0 || (P::kNanToZero && !(total > 0));
      const f32 share = quick::div(1, total);
#pragma unroll
      for (int run = 0; run < (kWidth + 31) / 32; ++run) {
        f32 values[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int fragment = lesser(4 * run + i / 2, kWidth / 8 - 1);
          values[i] = zero ? 0 : sums_[fragment][2 * half + i % 2] * share;
        }
        gather_run(values);
        finish_run<P>(a, batch_, own_query(half), Index(32 * run + lane() % 4 * 8), values);
      }
    }
  }

  const Arguments& a;
  u32 base_;
  Index batch_, first_query_;
  f32 sums_[kWidth / 8][4] = {};
  f32 top_[2] = {minus_infinity(), minus_infinity()};
  f32 total_[2] = {};
};
