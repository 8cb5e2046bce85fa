// Turning the codes of packed weights into numbers, and a kernel that only does that.
//
// A Problem has kBits, kBlock, kDepth, kHasZeros, the types Operand, Scale and Zero, and pointers
// to the row-major `codes`, `scales` and `zeros`.
#pragma once

#include "prelude.cuh"

/// The scale and the zero of one block, as they lie in memory.
template <class P>
struct BlockParameters {
  Packed<typename P::Scale, 1> scale;
  Packed<typename P::Zero, 1> zero;

  static constexpr bool kWholeZero = kSame<typename P::Zero, u8>;

  template <class Arguments, class Index>
  static INLINE BlockParameters at(const Arguments& a, Index block) {
    if constexpr (P::kHasZeros)
      return {load<1>(P::scales(a) + block), load<1>(P::zeros(a) + block)};
    return {load<1>(P::scales(a) + block), {}};
  }

  INLINE f32 zero_point() const { return P::kHasZeros ? f32(zero[0]) : f32(1 << P::kBits - 1); }

  /// Code number `which` of a word, less the zero. Converting an integer is slow, so the code is
  /// made the lowest bits of 2^23.
  INLINE f32 steps(u32 word, int which) const {
    const f32 raised = __uint_as_float(word >> which * P::kBits & (1 << P::kBits) - 1 | 0x4B000000);
    return kWholeZero ? raised - (0x1p23f + zero_point()) : raised - 0x1p23f - zero_point();
  }
};

/// Writes `count` runs of 8 weights, from run `first` on. Each thread takes `kRuns`.
template <class P, int kRuns, class Arguments, class Index>
INLINE void unpack_weights(const Arguments& a, typename P::Operand* out, Index first, Index count) {
  using T = typename P::Operand;
  constexpr int kCodes = 32 / P::kBits, kLanes = 16 / sizeof(T);
  const auto run_of = [&](int i) {
    return (Index(blockIdx.x) * kRuns + i) * blockDim.x + threadIdx.x;
  };
  if constexpr (!P::kConstantB) await_previous_kernel(a);
  Packed<u8, P::kBits> codes[kRuns];
  BlockParameters<P> blocks[kRuns];
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    const i64 run = first + lesser<Index>(run_of(i), count - 1);
    codes[i] = load<P::kBits>(P::codes(a) + run * P::kBits);
    blocks[i] = BlockParameters<P>::at(a, u64(run) / (P::kBlock / 8));
  }
  if constexpr (P::kConstantB) await_previous_kernel(a);
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
#pragma unroll
    for (int start = 0; start < 8; start += kLanes) {
      f32 values[kLanes];
#pragma unroll
      for (int j = start; j < start + kLanes; ++j)
        values[j - start] =
            blocks[i].steps(codes[i].word[j / kCodes], j % kCodes) * blocks[i].scale[0];
      store<kLanes>(out + i64(run_of(i)) * 8 + start, values, Index(run_of(i)) < count);
    }
  }
}
