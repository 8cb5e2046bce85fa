// Products of few rows by packed weights, which are bound by reading those. A block makes `kTiles`
// tiles of 16 columns, for `kRows` rows, and its warps share out the depth.
//
// In each round a lane takes a run of 16 bytes from two columns of each tile, and its quad takes
// four runs in a row. The order within a sum is free, so these are the left operand of a tensor
// core just as they lie, and the data, in the same order, is its right one. That has room for 8
// rows. Fewer leave room for the data of several rounds, which is then loaded all at once.
#pragma once

#include "fragments.cuh"
#include "left_rows.cuh"
#include "packed_weights.cuh"

/// 16 bytes that need no room in the L1 cache.
INLINE uint4 load_once(const void* from) {
#if __CUDA_ARCH__ >= 700
  uint4 words;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(from));
  return words;
#else
  return *static_cast<const uint4*>(from);
#endif
}

template <class P, class Arguments>
class PackedRows {
  using Index = typename P::Index;
  using T = typename P::Operand;
  using Block = BlockParameters<P>;
  static constexpr int kCodes = 32 / P::kBits, kRun = 4 * kCodes, kLanes = 16 / sizeof(T);
  static constexpr int kStride = P::kWarps * 4 * kRun;
  static constexpr int kRounds = (P::kDepth - 1) / kStride + 1, kHeld = lesser(P::kHeld, kRounds);
  static constexpr int kColumns = 2 * P::kTiles, kBlocks = kRun > P::kBlock ? kRun / P::kBlock : 1;
  /// With tensor cores: the sets of 8 rows, and how many rounds share one.
  static constexpr int kSets = (P::kRows + 7) / 8;
  static constexpr int kSharing = lesser(kHeld, greater(8 / P::kRows, 1));
  static_assert(kHeld % kSharing == 0 || kHeld == kRounds);

  struct Run {
    uint4 codes;
    Block blocks[kBlocks];

    INLINE u32 word(int i) const {
      return i == 0 ? codes.x : i == 1 ? codes.y : i == 2 ? codes.z : codes.w;
    }
    INLINE const Block& block(int word) const { return blocks[word * kBlocks / 4]; }
  };
  using Parts = f32[P::kWarps][P::kRows][16 * P::kTiles];

 public:
  INLINE explicit PackedRows(const Arguments& arguments) : a(arguments) {
    const u32 row_tiles = (P::rows(a) - 1) / P::kRows + 1;
    m_ = blockIdx.x % row_tiles * P::kRows;
    n_ = blockIdx.x / row_tiles * 16 * P::kTiles;
  }

  INLINE void run() {
    constexpr int kPlaces = P::kRows * kColumns;
    static_assert(kPlaces <= 32 * P::kWarps);
    const int own_row = threadIdx.x % kPlaces / kColumns, own_run = threadIdx.x % kColumns * 8;
    const Index m = lesser(m_ + own_row, P::rows(a) - 1);
    const Index n = lesser(n_ + own_run, (P::columns(a) - 1) / 8 * 8);

    // Weights do not depend on the previous kernel, so they travel while it still runs.
    if constexpr (!P::kConstantB) await_previous_kernel(a);
#pragma unroll
    for (int round = 0; round < kHeld; ++round) fetch(round, held_[round]);
    if (kRounds > kHeld && m_ == 0) prefetch_the_rest();
    const auto columns = P::fetch_columns(a, n);
    await_left_rows<P>(a, m_);
    const auto rows = P::fetch_rows(a, 0, m, n);

    __shared__ __align__(16) Parts parts;
    if constexpr (P::kTensorCores) {
      multiply_on_tensor_cores(parts);
    } else {
      multiply_plainly(parts);
    }
    __syncthreads();
    if (threadIdx.x >= kPlaces) return;
    f32 values[8];
    add_parts<P::kWarps>(values, &parts[0][own_row][own_run], P::kRows * 16 * P::kTiles);
    OverflowCheck<P::kChecked> check;
    P::finish(a, 0, m, n, values, columns, rows, m == m_ + own_row && n == n_ + own_run, check);
    check.report(a);
  }

 private:
  static INLINE int warp() { return threadIdx.x / 32; }
  static INLINE int quad() { return threadIdx.x % 32 / 4; }
  /// Where the lane's run starts in a round. Rounds are added last, so that they share an address.
  static INLINE u32 own_term() { return (warp() * 4 + threadIdx.x % 4) * kRun; }
  static INLINE bool is_within(int round) {
    return (round + 1) * kStride <= P::kDepth || round * kStride + own_term() < P::kDepth;
  }
  INLINE i64 column_of(int i) const { return lesser(n_ + 8 * i + quad(), P::columns(a) - 1); }
  INLINE const u8* codes_at(int i, int round) const {
    const u8* first = P::codes(a) + column_of(i) * (P::kDepth / 8 * P::kBits);
    return first + own_term() / 8 * P::kBits + round * (kStride / 8 * P::kBits);
  }
  INLINE i64 block_at(int i, int round) const {
    const i64 first = column_of(i) * (P::kDepth / P::kBlock);
    if (kStride % P::kBlock != 0) return first + (round * kStride + own_term()) / P::kBlock;
    return first + own_term() / P::kBlock + round * (kStride / P::kBlock);
  }
  INLINE const T* data_at(int row, int round) const {
    return left_row<P>(a, m_ + row) + own_term() + round * kStride;
  }

  /// Past the end of a sum, the scales are 0.
  INLINE void fetch(int round, Run (&runs)[kColumns]) const {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      Run& run = runs[i] = {};
      if (!is_within(round)) continue;
      run.codes = load_once(codes_at(i, round));
#pragma unroll
      for (int j = 0; j < kBlocks; ++j) run.blocks[j] = Block::at(a, block_at(i, round) + j);
    }
  }

  /// What registers have no room for waits in the L2 cache.
  INLINE void prefetch_the_rest() const {
#pragma unroll 4
    for (int round = kHeld; round < kRounds && is_within(round); ++round) {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        prefetch(codes_at(i, round));
        prefetch(P::scales(a) + block_at(i, round));
      }
    }
  }

  /// Calls `take(round, slot)` for each round, once `held_[slot]` has its weights.
  template <class Take>
  INLINE void for_each_round(Take take) {
#pragma unroll 1
    for (int first = 0; first < kRounds; first += kHeld) {
#pragma unroll
      for (int slot = 0; slot < kHeld; ++slot) {
        take(first + slot, slot);
        if constexpr (kRounds > kHeld) fetch(first + slot + kHeld, held_[slot]);
      }
    }
  }

  INLINE void multiply_plainly(Parts& parts) {
    f32 sums[kColumns][P::kRows] = {};
    for_each_round([&](int round, int slot) {
      if (!is_within(round)) return;
#pragma unroll
      for (int j = 0; j < kBlocks; ++j) {
        f32 block_sums[kColumns][P::kRows] = {};
#pragma unroll
        for (int k = j * kRun / kBlocks; k < (j + 1) * kRun / kBlocks; k += kLanes) {
#pragma unroll
          for (int row = 0; row < P::kRows; ++row) {
            const auto x = load<kLanes>(data_at(row, round) + k);
#pragma unroll
            for (int i = 0; i < kColumns * kLanes; ++i) {
              const Run& run = held_[slot][i / kLanes];
              const int term = k + i % kLanes;
              block_sums[i / kLanes][row] +=
                  x[i % kLanes] * run.blocks[j].steps(run.word(term / kCodes), term % kCodes);
            }
          }
        }
#pragma unroll
        for (int i = 0; i < kColumns * P::kRows; ++i) {
          const int column = i / P::kRows, row = i % P::kRows;
          sums[column][row] += block_sums[column][row] * held_[slot][column].blocks[j].scale[0];
        }
      }
    });
#pragma unroll
    for (int i = 0; i < kColumns * P::kRows; ++i) {
      f32 sum = sums[i / P::kRows][i % P::kRows];
      sum += __shfl_xor_sync(~0u, sum, 1);
      sum += __shfl_xor_sync(~0u, sum, 2);
      if (threadIdx.x % 4 == 0) parts[warp()][i % P::kRows][i / P::kRows * 8 + quad()] = sum;
    }
  }

#if __CUDA_ARCH__ >= 750
  /// A run of one row's data, paired as the weights are.
  INLINE void load_data(int row, int round, u32 (&pairs)[kRun / 2]) const {
    // The last set may have room for more rounds than are left.
    constexpr bool kAllWithin = P::kDepth % (kHeld * kStride) == 0 && kHeld % kSharing == 0;
    const bool is_wanted = kAllWithin || is_within(round);
    Packed<T, 8> runs[kRun / 8] = {};
#pragma unroll
    for (int i = 0; is_wanted && i < kRun / 8; ++i) runs[i] = load<8>(data_at(row, round) + 8 * i);
    // Without this the compiler spreads the loads out to save registers, and waits for each.
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kRun / 2; ++i) {
      const u32(&words)[4] = runs[i / 4].word;
      pairs[i] = P::kBits == 8 ? words[i % 4]
                               : __byte_perm(words[i % 4 / 2], words[i % 4 / 2 + 2],
                                             i % 2 == 0 ? 0x5410 : 0x7632);
    }
  }

  INLINE void multiply_on_tensor_cores(Parts& parts) {
    constexpr int kSetRows = lesser(P::kRows, 8), kPairs = kCodes / 2;
    f32 sums[kSharing][kSets][P::kTiles][4] = {};
    u32 data[kSets][kRun / 2];
    for_each_round([&](int round, int slot) {
#pragma unroll
      for (int set = 0; slot % kSharing == 0 && set < kSets; ++set)
        load_data(8 * set + quad() % kSetRows, round + quad() / kSetRows % kSharing, data[set]);
#pragma unroll
      for (int pair = 0; pair < kRun / 2; pair += 2) {
#pragma unroll
        for (int tile = 0; tile < P::kTiles; ++tile) {
          u32 weights[4];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const Run& run = held_[slot][2 * tile + i % 2];
            weights[i] =
                run.block(pair / kPairs).pair(run.word(pair / kPairs), pair % kPairs + i / 2);
          }
#pragma unroll
          for (int set = 0; set < kSets; ++set)
            mma<T>(sums[slot % kSharing][set][tile], weights, data[set][pair], data[set][pair + 1]);
        }
      }
    });
    // Of the sums of one round, only those that met its own data count.
#pragma unroll
    for (int i = 0; i < kSets * kColumns; ++i) {
      const int set = i / kColumns, column = i % kColumns, first_place = threadIdx.x % 4 * 2;
      f32 own[2] = {};
#pragma unroll
      for (int j = 0; j < 2 * kSharing; ++j) {
        if ((first_place + j % 2) / kSetRows == j / 2)
          own[j % 2] = sums[j / 2][set][column / 2][column % 2 * 2 + j % 2];
      }
      if constexpr (kSetRows == 1) own[0] += own[1];
#pragma unroll
      for (int j = 0; j < lesser(kSetRows, 2); ++j) {
#pragma unroll
        for (int apart = greater(kSetRows, 2); apart < kSetRows * kSharing; apart *= 2)
          own[j] += __shfl_xor_sync(~0u, own[j], apart / 2);
        if (first_place < kSetRows)
          parts[warp()][8 * set + first_place + j][8 * column + quad()] = own[j];
      }
    }
  }
#else
  INLINE void multiply_on_tensor_cores(Parts& parts);
#endif

  const Arguments& a;
  Index m_, n_;
  Run held_[kHeld][kColumns];
};
