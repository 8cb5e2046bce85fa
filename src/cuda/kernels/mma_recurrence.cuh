// A recurrence's turns on tensor cores. A block takes P::kTiles tiles of 8 units, for 16 sequences
// at a time, and P::kParts warps share each tile's depth. A warp keeps its weights in registers if
// they fit, and fetches them while the turn before still runs.
//
// Each turn needs all units of the one before. So it is a launch of its own, unless one block or
// one cluster has them all: the hardware runs those threads together, so they may wait for each
// other.
#pragma once

#include "fragments.cuh"
#include "recurrence.cuh"

/// A lane's 16 bytes of 64. Both operands are dealt so, which only reorders the terms of the sums.
template <class T>
using Piece = Packed<T, 16 / sizeof(T)>;

template <class T>
INLINE Piece<T> rounded(Piece<T> piece) {
  if constexpr (kSame<T, f32>) {
#pragma unroll
    for (u32& word : piece.word)
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
  }
  return piece;
}

/// Zeros beyond the weights' edges.
template <class P, class Arguments, class T = typename P::Operand>
INLINE Piece<T> weights_at(const Arguments& a, int direction, int gate, int unit, int first) {
  constexpr int kCount = 16 / sizeof(T);
  Piece<T> piece = {};
  if (unit >= P::kHidden || first >= P::kHidden) return piece;
  const int row = gate * P::kHidden + unit;
  if constexpr (P::kAlignedWeights) {
    piece = load<kCount>(P::weights(a, direction, row, first));
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (first + i >= P::kHidden) continue;
      piece.word[i * sizeof(T) / 4] |= load<1>(P::weights(a, direction, row, first + i)).word[0]
                                       << i * sizeof(T) % 4 * 8;
    }
  }
  return rounded<T>(piece);
}

template <class P, class Arguments, class T = typename P::Operand>
INLINE void mma_turns(const Arguments& a, const RecurrencePass& pass) {
  constexpr int kGates = P::kGates, kThreads = 32 * P::kTiles * P::kParts;
  constexpr int kCells = P::kTiles * 16 * 8, kOwnCells = (kCells - 1) / kThreads + 1;
  constexpr int kChunk = 64 / sizeof(T);
  __shared__ __align__(8) f32 partial_sums[P::kParts][kGates][kCells];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int tile = warp % P::kTiles, part = warp / P::kTiles;
  const int first_unit = blockIdx.x % P::kUnitBlocks * P::kTiles * 8;
  const int direction = blockIdx.x / P::kUnitBlocks % P::kDirections;
  const int share = blockIdx.x / P::kUnitBlocks / P::kDirections;
  const auto depth_of = [&](int chunk) { return (chunk * P::kParts + part) * kChunk; };
  const auto weights = [&](int chunk, int gate) {
    return weights_at<P>(a, direction, gate, first_unit + tile * 8 + lane / 4,
                         depth_of(chunk) + lane % 4 * (kChunk / 4));
  };

  Piece<T> held[P::kHoldsWeights ? P::kOwnChunks : 1][kGates];
  if (!P::kConstantWeights) await_previous_kernel(a);
  if constexpr (P::kHoldsWeights) {
#pragma unroll
    for (int chunk = 0; chunk < P::kOwnChunks; ++chunk) {
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) held[chunk][gate] = weights(chunk, gate);
    }
  }
  if (P::kConstantWeights) await_previous_kernel(a);

  for (i64 turn = pass.first; turn < pass.end; ++turn) {
    for (i64 first = share * 16; first < P::batch(a); first += pass.shares * 16) {
      Cell<P, Arguments> cells[kOwnCells];
#pragma unroll
      for (int i = 0; i < kOwnCells; ++i) {
        const int cell = i * kThreads + threadIdx.x;
        cells[i].fetch(a, turn, direction, first + cell / 8 % 16,
                       first_unit + cell / 128 * 8 + cell % 8, cell < kCells);
      }
      const T* states =
          state_copy<P>(a, pass, turn, direction, first + lane / 4) + lane % 4 * (kChunk / 4);
      f32 sums[kGates][4] = {};
#pragma unroll(P::kHoldsWeights ? P::kOwnChunks : 4)
      for (int chunk = 0; chunk < P::kOwnChunks; ++chunk) {
        const auto upper = rounded<T>(load<kChunk / 4>(states + depth_of(chunk)));
        const auto lower = rounded<T>(load<kChunk / 4>(states + 8 * P::pitch(a) + depth_of(chunk)));
#pragma unroll
        for (int gate = 0; gate < kGates; ++gate) {
          const Piece<T> piece = P::kHoldsWeights ? held[chunk][gate] : weights(chunk, gate);
#pragma unroll
          for (int i = 0; i < 4; i += 2) {
            mma<T>(sums[gate], {upper.word[i], lower.word[i], upper.word[i + 1], lower.word[i + 1]},
                   piece.word[i], piece.word[i + 1]);
          }
        }
      }
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) {
        f32* const to = partial_sums[part][gate] + tile * 128 + 2 * lane;
        store<2>(to, {sums[gate][0], sums[gate][1]});
        store<2>(to + 64, {sums[gate][2], sums[gate][3]});
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kOwnCells; ++i) {
        if (!cells[i].exists) continue;
        f32 mixed[kGates] = {};
#pragma unroll
        for (int each = 0; each < P::kParts * kGates; ++each)
          mixed[each % kGates] +=
              partial_sums[each / kGates][each % kGates][i * kThreads + threadIdx.x];
        cells[i].finish(a, pass, mixed);
      }
      __syncthreads();
    }
    if constexpr (P::kTogether && P::kUnitBlocks > 1)
      asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }
}
