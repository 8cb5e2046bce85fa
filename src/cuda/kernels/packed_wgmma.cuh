// Products of many rows by packed weights on Hopper. wgmma can take its left operand from
// registers, so the weights are decoded into those, and the result comes out transposed.
//
// A block makes one tile. `kAcross` warpgroups each take 64 of its columns, and there are `kParts`
// such teams, which share out the depth in slabs of 64. Each team has a ring of stages, which its
// first warp fills through TMA. While one warpgroup decodes, the others keep the tensor cores busy.
// The sums then meet in shared memory, from where the epilogue takes them by rows.
#pragma once

#include "fragments.cuh"
#include "hopper.cuh"
#include "packed_weights.cuh"
#include "shared_memory.cuh"

template <class P, class Arguments>
class PackedWgmma {
  using Index = typename P::Index;
  using Block = BlockParameters<P>;
  using Layout = PackedWgmmaLayout<int>;
  static constexpr int kColumns = 64 * P::kAcross, kThreads = 128 * P::kAcross * P::kParts;
  static constexpr Layout kLayout{P::kRows, kColumns, P::kBits, P::kParts, P::kStages};
  static constexpr int kCodeBytes = kLayout.code_bytes, kPitch = kLayout.sum_pitch;
  static constexpr int kSlabs = (P::kDepth + 63) / 64, kHalves = P::kBlock % 64 == 0 ? 1 : 2;

  /// For the lane's two columns, and for each half of a slab.
  struct Blocks {
    Block of[2][kHalves];
  };

 public:
  INLINE PackedWgmma(const Arguments& arguments, u8* shared)
      : a(arguments),
        base_(aligned_start<Layout::kAlignment>(shared)),
        memory_(shared + (base_ - shared_address(shared))),
        warp_(__shfl_sync(~0u, threadIdx.x / 32, 0)) {
    const u32 down = (P::rows(a) - 1) / P::kRows + 1, across = (P::columns(a) - 1) / kColumns + 1;
    // Neighbouring blocks share a part of the larger operand, which is then fetched only once.
    const bool has_more_data = P::rows(a) > P::columns(a) / (16 / P::kBits);
    m_ = (has_more_data ? blockIdx.x / across : blockIdx.x % down) * P::kRows;
    n_ = (has_more_data ? blockIdx.x % across : blockIdx.x / down) * kColumns;
  }

  INLINE void run(const TensorMap& data, const TensorMap& codes) {
    const bool feeds = warp_ % (4 * P::kAcross) == 0;
    const int early = lesser(P::kStages, turns());
    if (feeds && is_elected()) {
      for (int slot = 0; slot < P::kStages; ++slot)
        barrier_init(full(slot), 1), barrier_init(empty(slot), 4 * P::kAcross);
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    // Weights do not depend on the previous kernel, so they travel while it still runs.
    if constexpr (!P::kConstantB) await_previous_kernel(a);
    if (feeds && is_elected()) {
      for (int turn = 0; turn < early; ++turn) load_codes(codes, turn);
    }
    Blocks held = fetch_blocks(0);
    if constexpr (P::kConstantB) await_previous_kernel(a);
    if (feeds && is_elected()) {
      for (int turn = 0; turn < early; ++turn) load_data(data, turn);
    }
    __syncwarp();

    f32 sums[P::kRows / 2] = {};
#pragma unroll 1
    for (int turn = 0; turn < turns(); ++turn) {
      const Blocks blocks = from_lane(held, threadIdx.x % 32 / 4 * 4 + turn % 4);
      if (turn % 4 == 3) held = fetch_blocks(turn + 1);
      const int slot = turn % P::kStages;
      barrier_await(full(slot), turn / P::kStages & 1);
      u32 weights[4][4];
      decode(slot, blocks, weights);
      const u64 rows = matrix_descriptor<128>(base_ + stage(slot));
      pin_registers(sums);
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < 4; ++step) P::wgmma(sums, weights[step], rows + 2 * step);
      wgmma_end(), wgmma_await<0>();
      pin_registers(sums);
      if (threadIdx.x % 32 == 0) barrier_arrive(empty(slot));
      // The rest of the team has had a whole turn to finish with the stage before.
      if (const int next = turn - 1 + P::kStages; feeds && turn > 0 && next < turns()) {
        barrier_await(empty(next % P::kStages), (turn - 1) / P::kStages & 1);
        if (is_elected()) load_codes(codes, next), load_data(data, next);
      }
      __syncwarp();
    }
    __syncthreads();
    finish(sums);
  }

 private:
  INLINE int part() const { return warp_ / (4 * P::kAcross); }
  /// The first of the lane's columns within the tile. The other is 8 further.
  INLINE int own_column() const { return warp_ % (4 * P::kAcross) * 16 + threadIdx.x % 32 / 4; }
  INLINE int turns() const {
    return kSlabs % P::kParts == 0 ? kSlabs / P::kParts
                                   : (kSlabs - part() + P::kParts - 1) / P::kParts;
  }
  INLINE int slab_of(int turn) const { return turn * P::kParts + part(); }
  INLINE u32 stage(int slot) const { return (part() * P::kStages + slot) * kLayout.stage_bytes; }
  INLINE u32 full(int slot) const {
    return base_ + kLayout.barriers + 16 * (part() * P::kStages + slot);
  }
  INLINE u32 empty(int slot) const { return full(slot) + 8; }

  /// Starts to fill a stage.
  INLINE void load_codes(const TensorMap& map, int turn) const {
    const int slot = turn % P::kStages;
    barrier_expect_bytes(full(slot), kLayout.stage_bytes);
    load_tile<2>(base_ + stage(slot) + kLayout.data_bytes, map, full(slot),
                 {{slab_of(turn) * kCodeBytes, n_}});
  }
  INLINE void load_data(const TensorMap& map, int turn) const {
    const int slot = turn % P::kStages;
    load_tile<2>(base_ + stage(slot), map, full(slot), {{slab_of(turn) * 64, m_}});
  }

  /// The lanes of a quad fetch for four turns. Past the end of a sum any will do: the data is 0.
  INLINE Blocks fetch_blocks(int first_turn) const {
    Blocks blocks;
#pragma unroll
    for (int i = 0; i < 2 * kHalves; ++i) {
      const i64 column = lesser<Index>(n_ + own_column() + i % 2 * 8, P::columns(a) - 1);
      const u32 term =
          lesser<u32>(slab_of(first_turn + threadIdx.x % 4) * 64 + i / 2 * 32, P::kDepth - 1);
      blocks.of[i % 2][i / 2] = Block::at(a, column * (P::kDepth / P::kBlock) + term / P::kBlock);
    }
    return blocks;
  }

  /// Of each 8 terms, a lane needs the pair with its own number in the quad.
  INLINE void decode(int slot, const Blocks& blocks, u32 (&weights)[4][4]) const {
    constexpr int kEights = 16 / P::kBits;
    const u32 lane = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < kCodeBytes / 8; ++i) {
      const int side = i % 2, run = i / 2;
      const u32 plain = (own_column() + 8 * side) * kCodeBytes + 16 * run;
      const u32 swizzled = plain ^ (plain >> 3 & kCodeBytes - 16);
      u32 codes[4];
      load_shared(codes, base_ + stage(slot) + kLayout.data_bytes + swizzled);
#pragma unroll
      for (int j = 0; j < kEights; ++j) {
        const int eight = run * kEights + j;
        const u32 word =
            P::kBits == 4
                ? __byte_perm(codes[j], codes[j] >> 4, 0x0400 + lane * 0x0101)
                : __byte_perm(codes[2 * j % 4], codes[2 * j % 4 + 1], 0x0010 + lane * 0x0022);
        weights[eight / 2][eight % 2 * 2 + side] =
            blocks.of[side][eight / 4 % kHalves].pair(word, 0);
      }
    }
#pragma unroll
    for (auto& step : weights) pin_registers(step);
  }

  INLINE void finish(const f32 (&sums)[P::kRows / 2]) const {
    constexpr int kRuns = kColumns / 8, kRowsAtOnce = kThreads / kRuns;
    constexpr int kPlaces = (P::kRows - 1) / kRowsAtOnce + 1, kTogether = lesser(kPlaces, 4);
    f32* const tile = reinterpret_cast<f32*>(memory_);
    f32* const own = tile + (part() * P::kRows + threadIdx.x % 4 * 2) * kPitch + own_column();
#pragma unroll
    for (int i = 0; i < P::kRows / 2; ++i)
      own[(i / 4 * 8 + i % 2) * kPitch + i / 2 % 2 * 8] = sums[i];

    const int run = threadIdx.x % kRuns * 8;
    const Index n = lesser<Index>(n_ + run, (P::columns(a) - 1) / 8 * 8);
    const auto columns = P::fetch_columns(a, n);
#pragma unroll 1
    for (int first = 0; first < kPlaces; first += kTogether) {
      const auto row_of = [&](int i) {
        return int((first + i) * kRowsAtOnce + threadIdx.x / kRuns);
      };
      const auto m_of = [&](int i) { return lesser<Index>(m_ + row_of(i), P::rows(a) - 1); };
      typename P::Rows fetched[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) fetched[i] = P::fetch_rows(a, 0, m_of(i), n);
      if (first == 0) __syncthreads();
      OverflowCheck<kTogether * P::kChecked> check;
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        f32 values[8];
        add_parts<P::kParts>(values, tile + lesser(row_of(i), P::kRows - 1) * kPitch + run,
                             P::kRows * kPitch);
        const bool inside = (row_of(i) < P::kRows) & (m_of(i) == m_ + row_of(i)) & (n == n_ + run);
        P::finish(a, 0, m_of(i), n, values, columns, fetched[i], inside, check);
      }
      check.report(a);
    }
  }

  const Arguments& a;
  /// The aligned start of shared memory, as an address there and as a pointer.
  u32 base_;
  u8* memory_;
  int warp_, m_, n_;
};
