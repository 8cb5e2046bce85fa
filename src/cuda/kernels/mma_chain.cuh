// Two or three products in one kernel, with mma.sync. See tactics/product_chain.h for their parts.
//
// A warp takes its 16 or 32 rows through all the links, so warps exchange nothing. They share one
// ring of stages, through which every tile streams all the weights, a piece at a time. A piece of
// the first link comes with the rows that it multiplies.
#pragma once

#include "link_tile.cuh"
#include "mma_left.cuh"

/// The whole block brings every `step`th of its rounds into the L2 cache, from round `first` on.
INLINE void prefetch_lines(const void* from, u32 bytes, u32 first = 0, u32 step = 1) {
  constexpr u32 kLine = 128;
#pragma unroll 1
  for (u64 at = (u64(first) * blockDim.x + threadIdx.x) * kLine; at < bytes;
       at += u64(step) * blockDim.x * kLine)
    prefetch(static_cast<const u8*>(from) + at);
}

template <class P, class Arguments>
class MmaChain {
  using Index = typename P::Index;
  using First = typename P::First;
  using Head = typename P::Head;
  using Body = typename P::Body;
  using Tail = typename P::Tail;
  static constexpr int kThreads = 32 * P::kWarps;
  /// Of 16 rows, for each warp.
  static constexpr int kBlocks = P::kTileRows / P::kWarps / 16;
  static constexpr int kTurns = Body::kPaddedColumns / Body::kTileColumns;

  /// The pieces that a tile takes: the head's, and in each turn the body's and the tail's.
  static constexpr int kHeadPieces = P::kHasHead ? P::kIterations : 0;
  static constexpr int kBodyPieces = P::kHasHead ? 1 : P::kIterations;
  static constexpr int kTurnPieces = kBodyPieces + (P::kHasTail ? 1 : 0);
  static constexpr int kPieces = kHeadPieces + kTurns * kTurnPieces;

  using Left = LeftTile<P, kThreads, First::kRowBytes>;
  static constexpr int kLeftBytes = P::kTileRows * First::kRowBytes;
  static constexpr int kRoundBytes = 16 * kThreads;
  static constexpr int kWeightRounds = (P::kLargestPiece - 1) / kRoundBytes + 1;
  static_assert(kAsyncCopies || P::kStages == 2);

  template <class L>
  using Sums = typename LinkTile<L>::Sums[kBlocks];
  template <class L>
  using Fetched = typename LinkTile<L>::Fetched[kBlocks][LinkTile<L>::kGroups];
  /// A link's result, as the next one's left operand.
  template <class L>
  using Result = u32[kBlocks][LinkTile<L>::kGroups][2][4];

 public:
  INLINE MmaChain(const Arguments& arguments, const ChainedOptions& options)
      : a(arguments),
        options_(options),
        base_(shared_address(mma_stages)),
        stage_(base_ + (P::kStages - 1) * P::kStageBytes),
        first_row_(Index(a.backwards ? a.blocks - 1 - blockIdx.x : blockIdx.x) * P::kTileRows) {
    left_.locate(a, 0, first_row_, 0);
  }

  INLINE void run() {
    prefetch_lines(options_.weights, P::kWeightBytes, blockIdx.x, a.blocks);
    await_previous_kernel(a);
#pragma unroll 1
    for (int stage = 0; stage < P::kStages - 1; ++stage) copy_piece(base_ + stage * P::kStageBytes);
    if (options_.prefetches)
      P::prefetch_rows(a, first_row_, lesser<Index>(Body::rows(a) - first_row_, P::kTileRows));
    // Different warps begin them, so that their loads overlap.
    ColumnTable<Body>::fill(a, tables(), threadIdx.x, kThreads);
    if constexpr (P::kHasHead)
      ColumnTable<Head>::fill(a, tables(), (threadIdx.x + 32) % kThreads, kThreads);
    if constexpr (P::kHasTail)
      ColumnTable<Tail>::fill(a, tables(), (threadIdx.x + 64) % kThreads, kThreads);
    take_tile();
  }

 private:
  static INLINE u32 lane() { return threadIdx.x % 32; }
  static INLINE int own_row() { return threadIdx.x / 32 * 16 * kBlocks; }
  static INLINE u8* tables() { return mma_stages + P::kStages * P::kStageBytes; }
  INLINE Index row_of(int block) const { return first_row_ + own_row() + 16 * block + lane() / 4; }

  /// Starts to copy the next piece, if there is one.
  INLINE void copy_piece(u32 stage) {
    const bool is_head = P::kHasHead && copied_ < kHeadPieces;
    const int within = is_head ? copied_ : u32(copied_ - kHeadPieces) % kTurnPieces;
    const bool is_body = !is_head && within < kBodyPieces;
    const bool has_rows = copied_ < kPieces && (P::kHasHead ? is_head : is_body);
    const u32 bytes = copied_ >= kPieces ? 0
                      : is_head          ? Head::kPieceBytes
                      : is_body          ? Body::kPieceBytes
                                         : Tail::kPieceBytes;
    copies_.aim(stage);
    // Copies that wait in registers must each be told that they are not wanted.
    if (has_rows || !kAsyncCopies) {
#pragma unroll
      for (int round = 0; round < Left::kRounds; ++round)
        left_.copy(a, copies_, round, Left::own_run(within), has_rows);
    }
    const u32 own = 16 * threadIdx.x, to = own + (has_rows ? kLeftBytes : 0);
    const u8* const from = options_.weights + (copied_bytes_ + own);
#pragma unroll
    for (int round = 0; round < kWeightRounds; ++round) {
      copies_.start(Left::kRounds + round, to + round * kRoundBytes, from + round * kRoundBytes,
                    true, own + round * kRoundBytes < bytes);
    }
    commit_copies();
    ++copied_;
    copied_bytes_ += bytes;
  }

  /// Moves on to the next piece's stage, and refills the one that it leaves.
  INLINE void open_stage() {
    copies_.land();
    await_copies<P::kStages - 2>();
    __syncthreads();
    copy_piece(stage_);
    stage_ += P::kStageBytes;
    if (stage_ == base_ + P::kStages * P::kStageBytes) stage_ = base_;
  }

  INLINE void multiply_rows(Sums<First>& sums) {
#pragma unroll 1
    for (int iteration = 0; iteration < P::kIterations; ++iteration) {
      open_stage();
      const u32 own = stage_ + swizzled<First::kRowBytes>(own_row() + lane() % 16, lane() / 16);
#pragma unroll
      for (int at = 0; at < First::kRowBytes; at += 32) {
        u32 left[kBlocks][4];
#pragma unroll
        for (int block = 0; block < kBlocks; ++block)
          load_matrices(left[block], (own ^ at) + 16 * block * First::kRowBytes);
        multiply_step<First>(sums, stage_ + kLeftBytes, at,
                             [&](int block) -> auto& { return left[block]; });
      }
    }
  }

  template <class L, class Before>
  INLINE void multiply_result(Sums<L>& sums, const Result<Before>& left) {
    open_stage();
#pragma unroll
    for (int step = 0; step < 2 * LinkTile<Before>::kGroups; ++step) {
      multiply_step<L>(sums, stage_, 32 * step,
                       [&](int block) -> auto& { return left[block][step / 2][step % 2]; });
    }
  }

  /// What the epilogue of the tile from column `first` on reads.
  template <class L>
  INLINE void fetch(Fetched<L>& fetched, int first) const {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const Index m[2] = {row_of(block), row_of(block) + 8};
#pragma unroll
      for (int group = 0; group < LinkTile<L>::kGroups; ++group)
        LinkTile<L>::fetch(a, m, first, group, fetched[block][group]);
    }
  }

  template <class L>
  INLINE void finish(Result<L>& result, int first, const Sums<L>& sums,
                     const Fetched<L>& fetched) const {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const Index m[2] = {row_of(block), row_of(block) + 8};
#pragma unroll
      for (int group = 0; group < LinkTile<L>::kGroups; ++group) {
        OverflowCheck<2 * L::kChecked> check;
        typename LinkTile<L>::Handed handed;
        LinkTile<L>::finish(a, tables(), m, first, group, sums[block], fetched[block][group], check,
                            handed);
        if constexpr (L::kHandsOn) as_fragments(result[block][group], handed);
        check.report(a);
      }
    }
  }

  /// All of a head's or a tail's epilogue.
  template <class L>
  INLINE void finish_whole(Result<L>& result, const Sums<L>& sums) const {
    Fetched<L> fetched;
    fetch<L>(fetched, 0);
    finish<L>(result, 0, sums, fetched);
  }

  INLINE void take_tile() {
    Fetched<Body> fetched;
    fetch<Body>(fetched, 0);
    Result<Head> of_head;
    if constexpr (P::kHasHead) {
      Sums<Head> sums = {};
      multiply_rows(sums);
      finish_whole<Head>(of_head, sums);
    }

    Sums<Tail> totals = {};
#pragma unroll 1
    for (int turn = 0; turn < kTurns; ++turn) {
      Sums<Body> sums = {};
      if constexpr (P::kHasHead) {
        multiply_result<Body, Head>(sums, of_head);
      } else {
        multiply_rows(sums);
      }
      Result<Body> of_body;
      finish<Body>(of_body, turn * Body::kTileColumns, sums, fetched);
      if (turn + 1 < kTurns) fetch<Body>(fetched, (turn + 1) * Body::kTileColumns);
      if constexpr (P::kHasTail) multiply_result<Tail, Body>(totals, of_body);
    }
    if constexpr (P::kHasTail) {
      Result<Tail> unused;
      finish_whole<Tail>(unused, totals);
    }
  }

  const Arguments& a;
  ChainedOptions options_;
  u32 base_;
  /// The one that is being read.
  u32 stage_;
  Index first_row_;
  Left left_;
  /// The pieces whose copies have been started.
  int copied_ = 0;
  u32 copied_bytes_ = 0;
  Copies<Left::kRounds + kWeightRounds> copies_;
};
