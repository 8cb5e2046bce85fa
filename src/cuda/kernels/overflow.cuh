// Noticing that a value which is stored as f16 does not fit.
#pragma once

#include "prelude.cuh"

/// Gathers up to `kMost` values. Most of them only meet one instruction for each pair, which finds
/// any infinity or NaN among those stored. Only then is it asked whether they were finite before.
template <int kMost>
class OverflowCheck {
 public:
  template <int kCount>
  INLINE void add(int operand, bool stored, const f32 (&values)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values_[count_] = values[i];
      operands_[count_++] = stored ? operand : -1;
      if (i % 2 == 1) continue;
      const u32 pair = encode_pair<f16>(values[i], values[lesser(i + 1, kCount - 1)]);
#if __CUDA_ARCH__ >= 700
      asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(zeros_) : "r"(pair), "r"(0));
#else
      // Arithmetic in f16 is slow on sm_61. An exponent of all ones carries into the sign.
      zeros_ |= ((pair & 0x7C007C00) + 0x04000400) & 0x80008000;
#endif
    }
  }

  template <class Arguments>
  INLINE void report(const Arguments& a) const {
    if (kMost == 0 || __builtin_expect(zeros_ == 0, 1)) return;
    int operand = -1;
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      const f32 size = i < count_ ? fabsf(values_[i]) : 0;
      if (size >= 65520.0f && size <= 0x1.fffffep127f) operand = greater(operand, operands_[i]);
    }
    if (operand >= 0) a.fault[1] = a.fault_base + operand;
  }

 private:
  /// Sums of products with 0.
  u32 zeros_ = 0;
  int count_ = 0;
  f32 values_[greater(kMost, 1)];
  int operands_[greater(kMost, 1)];
};

/// For one store.
template <int kCount, class Arguments>
INLINE void check_overflow(const Arguments& a, int operand, bool stored,
                           const f32 (&values)[kCount]) {
  OverflowCheck<kCount> check;
  check.add(operand, stored, values);
  check.report(a);
}
