// Which of Highway's targets are compiled, and the choice among them. Highway's own dispatch lives
// in its shared library, which users would then need. Include this before any of its headers.
#pragma once

// After 1.0.3, Arm's baseline is the next bit, HWY_NEON_WITHOUT_AES. That release has no such name.
#define BURNISH_ANY_NEON (HWY_NEON | (HWY_NEON << 1))
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | BURNISH_ANY_NEON | HWY_EMU128 | HWY_SCALAR))
#define HWY_IS_DEBUG_BUILD 0

// Every 64-bit Arm has NEON. Highway would compile it as a target with AES, whose functions the
// standard library's cannot inline.
#ifdef __aarch64__
#define HWY_COMPILE_ONLY_STATIC
#include <hwy/detect_targets.h>
#undef HWY_HAVE_RUNTIME_DISPATCH
#define HWY_HAVE_RUNTIME_DISPATCH 0
#endif

#include <type_traits>

#include "cpu/simd/instruction_set.h"

namespace burnish::cpu {

/// A target that was not compiled is null.
template <class Function>
Function* choose_target(InstructionSet set, Function* baseline,
                        std::type_identity_t<Function>* avx2,
                        std::type_identity_t<Function>* avx512) {
  if (set >= InstructionSet::avx512 && avx512 != nullptr) return avx512;
  return set >= InstructionSet::avx2 && avx2 != nullptr ? avx2 : baseline;
}

}  // namespace burnish::cpu

// An array of vectors stays in registers only if every loop over it is unrolled.
#define BURNISH_UNROLL _Pragma("GCC unroll 8")

#define BURNISH_DISPATCH(set, function)                                         \
  choose_target(set, &HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), \
                HWY_CHOOSE_AVX3(function))
