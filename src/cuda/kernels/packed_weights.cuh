// Turning the codes of packed weights into numbers, and a kernel that only does that.
//
// A Problem has kBits, kBlock, kDepth, kHasZeros, the types Operand, Scale and Zero, and pointers
// to the row-major `codes`, `scales` and `zeros`.
#pragma once

#include "prelude.cuh"

template <class T>
INLINE u32 fma_pairs(u32 a, u32 b, u32 c) {
  if constexpr (kSame<T, f16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

/// bits & mask | set, which the compiler would make two instructions for its two constants.
INLINE u32 mask_and_set(u32 bits, u32 mask, u32 set) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(bits) : "r"(mask), "r"(set));
  return bits;
}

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

  /// Pair `which` of a word's weights, in 16 bits. Of 4-bit codes it has `which` and `which + 4`.
  INLINE u32 pair(u32 word, int which) const {
    using T = typename P::Operand;
    constexpr bool kHalf = kSame<T, f16>;
    const auto twice = [](f32 value) { return encode_pair<T>(value, value); };
    if constexpr (kWholeZero && (kHalf || P::kBits == 4)) {
      // As in `steps`, the codes become the low bits of a power of 2. f16 has room for two nibbles.
      constexpr u32 kBase = kHalf ? 0x64006400 : 0x43004300, kOne = kHalf ? 0x3C003C00 : 0x3F803F80;
      const bool is_high = kHalf && P::kBits == 4 && which % 2 == 1;
      const u32 raised = P::kBits == 8 ? __byte_perm(word, kBase, 0x5150 + which * 0x0202)
                         : is_high     ? mask_and_set(word >> 4 * (which - 1), 0x00F000F0, kBase)
                                       : mask_and_set(word >> 4 * which, 0x000F000F, kBase);
      const f32 base = is_high ? 64 : kHalf ? 1024 : 128;
      const u32 centred =
          fma_pairs<T>(raised, is_high ? 0x2C002C00 : kOne, twice(-base - zero_point()));
      return fma_pairs<T>(centred, __byte_perm(scale.word[0], 0, 0x1010), 0x80008000);
    } else {
      const int low = P::kBits == 4 ? which : 2 * which, high = low + (P::kBits == 4 ? 4 : 1);
      return encode_pair<T>(steps(word, low) * scale[0], steps(word, high) * scale[0]);
    }
  }
};

/// The totals of `kParts` runs of 8 sums, which lie `stride` apart.
template <int kParts>
INLINE void add_parts(f32 (&totals)[8], const f32* first, int stride) {
#pragma unroll
  for (int i = 0; i < 2 * kParts; ++i) {
    const auto part = load<4>(first + i / 2 * stride + i % 2 * 4);
#pragma unroll
    for (int j = 0; j < 4; ++j)
      totals[i % 2 * 4 + j] = i < 2 ? part[j] : totals[i % 2 * 4 + j] + part[j];
  }
}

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
