// What the tensor-core kernels share. Their sums lie in fragments of 8 columns, of which each
// lane of a quad holds two; epilogues want each lane to hold a run of 8 neighbours.
#pragma once

#include "overflow.cuh"

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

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

/// Runs the whole epilogue on 8 neighbours, if they lie within the result.
template <class Problem, class Arguments, class Index, class Sum, class Check>
INLINE void finish_run(const Arguments& a, Index batch, Index m, Index n, const Sum (&values)[8],
                       Check& check) {
  const Index near_m = lesser(m, Problem::rows(a) - 1);
  const Index near_n = lesser(n, (Problem::columns(a) - 1) / 8 * 8);
  Problem::finish(a, batch, m, n, values, Problem::fetch_columns(a, near_n),
                  Problem::fetch_rows(a, batch, near_m, near_n), near_m == m && near_n == n, check);
}

#if __CUDA_ARCH__ >= 800

/// 16 bytes to shared memory, or zeros where `valid` is false.
INLINE void copy_async(u32 to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kStillPending>
INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillPending) : "memory");
}

INLINE void load_shared(f32 (&to)[4], u32 from) {
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
               : "r"(from)
               : "memory");
}

INLINE u32 load_shared_word(u32 from) {
  u32 word;
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(word) : "r"(from) : "memory");
  return word;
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

/// sums += a * b, for 16 rows, 8 columns and 32 bytes of depth. f32 is multiplied as TF32.
template <class T, class Sum>
INLINE void mma(Sum (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(kind, constraint)                                                                     \
  asm("mma.sync.aligned." kind " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]), constraint(sums[3])        \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, f16>) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  if constexpr (kSame<T, bf16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  if constexpr (kSame<T, f32>) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  if constexpr (kSame<T, i8>) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
#undef MMA
}

#endif
