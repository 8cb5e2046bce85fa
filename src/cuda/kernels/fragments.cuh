// What the tensor-core kernels share. Their sums lie in fragments of 8 columns, of which each
// lane of a quad holds two; epilogues want each lane to hold a run of 8 neighbours.
#pragma once

#include "overflow.cuh"

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

/// Part of an array, as an array.
template <int kCount, class T>
INLINE T (&part_of(T* first))[kCount] {
  return *reinterpret_cast<T(*)[kCount]>(first);
}

/// From the lane's pair in each of four fragments, to the whole of fragment `lane % 4`.
template <class Sum>
INLINE void gather_run(Sum (&values)[8]) {
#pragma unroll
  for (int step = 1; step <= 2; step *= 2) {
    const bool upper = threadIdx.x & step;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i / 2 & step) continue;
      Sum& low = values[i];
      Sum& high = values[i + 2 * step];
      const Sum received = __shfl_xor_sync(~0u, upper ? low : high, step);
      low = upper ? received : low;
      high = upper ? high : received;
    }
  }
}

INLINE f32 quad_sum(f32 value) {
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}

/// Runs the whole epilogue on 8 neighbours, if they lie within the result.
template <class Problem, class Arguments, class Index, class Sum, class Check>
INLINE void finish_run(const Arguments& a, Index batch, Index m, Index n, const Sum (&values)[8],
                       Check& check) {
  const Index near_m = lesser(m, Problem::rows(a) - 1);
  const Index near_n = lesser(n, (Problem::columns(a) - 1) / 8 * 8);
  Problem::finish(a, batch, m, n, values, Problem::fetch_columns(a, near_n),
                  Problem::fetch_rows(a, batch, near_m, near_n), near_m == m && near_n == n, check);
}

/// Keeps the compiler from moving the use of registers across products that are in flight.
template <class T, int kCount>
INLINE void pin_registers(T (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kSame<T, f32>) {
      asm volatile("" : "+f"(values[i])::"memory");
    } else {
      asm volatile("" : "+r"(values[i])::"memory");
    }
  }
}

/// Has a value computed here, and not put off until it is used.
template <class T>
INLINE void pin_words(T& value) {
  if constexpr (!__is_empty(T)) {
    u32 words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
    pin_registers(words);
    memcpy(&value, words, sizeof(T));
  }
}

/// Brings memory into the L2 cache.
INLINE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

INLINE u32 load_shared_word(u32 from) {
  u32 word;
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(word) : "r"(from) : "memory");
  return word;
}

INLINE void load_shared(u32 (&to)[4], u32 from) {
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from)
               : "memory");
}

INLINE void store_shared(u32 to, const u32 (&from)[4]) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(from[0]), "r"(from[1]),
               "r"(from[2]), "r"(from[3])
               : "memory");
}

/// Tensor cores would truncate f32 to TF32, which biases a sum.
template <class T, int kCount>
INLINE void round_operand(u32 (&words)[kCount]) {
  if constexpr (kSame<T, f32>) {
#pragma unroll
    for (u32& word : words)
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
  }
}

/// Where a chunk of 16 bytes lies, so that the same one of 8 neighbouring rows is in 8 banks.
template <int kRowBytes>
INLINE u32 swizzled(u32 row, u32 chunk) {
  const u32 turn = kRowBytes == 32 ? row / 4 % 2 : kRowBytes == 64 ? row / 2 % 4 : row % 8;
  return row * kRowBytes + (chunk ^ turn) * 16;
}

INLINE void load_matrices(u32 (&to)[4], u32 from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from)
               : "memory");
}
INLINE void load_matrices_transposed(u32 (&to)[4], u32 from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from)
               : "memory");
}

/// Two e4m3 values as two of f16.
INLINE u32 widen_fp8(u16 pair) {
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
}

/// sums += a * b, for 16 rows, 8 columns and 32 bytes of depth. f32 is multiplied as TF32.
template <class T, class Sum>
INLINE void mma(Sum (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
#define MMA(kind, constraint, to)                                                                 \
  asm("mma.sync.aligned." kind " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : constraint(to[0]), constraint(to[1]), constraint(to[2]), constraint(to[3])                \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, f16>) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", sums);
  if constexpr (kSame<T, bf16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", sums);
  if constexpr (kSame<T, f32>) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f", sums);
  if constexpr (kSame<T, i8>) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r", sums);
  if constexpr (sizeof(T) == 1 && kSame<Sum, f32>) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
    // Tensor cores keep only some 14 bits of an FP8 sum, so theirs covers one instruction.
    f32 part[4] = {};
    MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f", part);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += part[i];
#else
    // Older compilers lack the instruction. Both operands are reordered alike.
#pragma unroll
    for (int shift = 0; shift < 32; shift += 16) {
      const auto wide = [&](u32 word) { return widen_fp8(word >> shift); };
      mma<f16>(sums, {wide(a[0]), wide(a[1]), wide(a[2]), wide(a[3])}, wide(b0), wide(b1));
    }
#endif
  }
#undef MMA
#else
  // Turing's instructions take half of the depth, and for i8 half of the rows.
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const u32 b = half == 0 ? b0 : b1;
    if constexpr (kSame<T, i8>) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(sums[2 * row]), "+r"(sums[2 * row + 1])
            : "r"(a[2 * half + row]), "r"(b));
      }
    } else {
      static_assert(kSame<T, f16>);
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
          "{%0, %1, %2, %3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b));
    }
  }
#endif
}
