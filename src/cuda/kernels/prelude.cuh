// What every kernel starts from: its arguments, the element types, and access to memory.
// It includes no CUDA header, since each would add to every compilation.
#pragma once

#ifdef ACTING_ARCH
#undef __CUDA_ARCH__
#define __CUDA_ARCH__ ACTING_ARCH
#endif
#if __CUDA_ARCH__ < 700
#undef __grid_constant__
#define __grid_constant__
#endif

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

#define INLINE __forceinline__

/// `slot` holds the address of each operand, then the value of each symbol, then launch values.
template <int kSlots>
struct ArgumentsOf {
  i64* fault;
  i64 fault_base;
  void* scratch;
  u16 backwards;
  /// Whether the kernels after it rely on its wait for the previous one.
  u8 leads_wave;
  /// Whether the next kernel may start as soon as this one has, and not only once it has waited.
  u8 yields_early;
  /// Without the spare ones.
  u32 blocks;
  void* slot[kSlots];
};

template <class T>
INLINE T* global(void* address) {
  return static_cast<T*>(address);
}

/// A kernel may run side by side with the previous one, and not wait for it. Since the next kernel
/// waits for this one alone, it then has spare blocks that do nothing but outlast the previous one.
/// A check at the end of every block would cost each kernel 0.15 us.
template <class Arguments>
INLINE bool wait_if_spare(const Arguments& a) {
#if __CUDA_ARCH__ >= 900
  if (a.yields_early) asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
  if (blockIdx.x >= a.blocks) {
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
    return true;
  }
  // All that came before the kernels beside it has finished. No line in the L1 cache may be older,
  // and TMA must see the same.
  if (gridDim.x > a.blocks)
    asm volatile("fence.acq_rel.gpu; fence.proxy.async.global;" ::: "memory");
#endif
  return false;
}

/// Until this returns, the previous kernel may still be running, and only constants may be read.
/// It also lets the next kernel get that far.
template <class Arguments>
INLINE void await_previous_kernel(const Arguments& a) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{.reg .pred alone; setp.eq.u32 alone, %0, %1; @alone griddepcontrol.wait;}" ::"r"(gridDim.x),
      "r"(a.blocks)
      : "memory");
  // Letting a kernel start shows it no data. This fence pairs with the one in wait_if_spare, and
  // one block's will do, since the next kernel needs leave from all.
  if (a.leads_wave && blockIdx.x == 0) asm volatile("fence.acq_rel.gpu;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <class T>
INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}
template <class T>
INLINE T floor_div(T a, T b) {
  return b <= 0 ? 0 : a / b - (a % b < 0);
}

/// `by` is the two slots of a Reciprocal: see cuda/launch_values.h.
INLINE u32 divide(u32 n, void* const* by) {
  return __umulhi(2 * n, u32(u64(by[0]))) >> u32(u64(by[1]));
}
INLINE u64 divide(u64 n, void* const* by) {
  return __umul64hi(2 * n, u64(by[0])) >> u32(u64(by[1]));
}
template <class Word, class T>
INLINE T floor_divide(T n, void* const* by) {
  const T flip = n < 0 && by[0] != nullptr ? -1 : 0;
  return T(divide(Word(n ^ flip), by)) ^ flip;
}

// A stored type that registers do not hold has a `Held` type, `decode` and `encode`.

struct f16 {
  u16 bits;
  using Held = f32;
  static INLINE f32 decode(u32 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(bits)));
    return value;
  }
  static INLINE u32 encode(f32 value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
};

struct bf16 {
  u16 bits;
  using Held = f32;
  static INLINE f32 decode(u32 bits) { return __uint_as_float(bits << 16); }
  static INLINE u32 encode(f32 value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
};

struct boolean {
  u8 bits;
  using Held = bool;
  static INLINE bool decode(u32 bits) { return u8(bits) != 0; }
  static INLINE u32 encode(bool value) { return value; }
};

template <class T, class = void>
struct Element {
  using Held = T;
  static INLINE T decode(u64 bits) {
    if constexpr (kSame<T, f32>) return __uint_as_float(u32(bits));
    if constexpr (kSame<T, f64>) return __longlong_as_double(bits);
    return T(bits);
  }
  static INLINE u64 encode(T value) {
    if constexpr (kSame<T, f32>) return __float_as_uint(value);
    if constexpr (kSame<T, f64>) return __double_as_longlong(value);
    return u64(value) & ~0ull >> (64 - 8 * sizeof(T));
  }
};
template <class T>
struct Element<T, decltype(void(sizeof(typename T::Held)))> : T {};

template <class T>
using Held = typename Element<T>::Held;

/// `kCount` elements as they lie in memory. They stay packed until used, so that a load need not
/// be waited for where it is issued.
template <class T, int kCount>
struct Packed {
  static constexpr int kBytes = sizeof(T) * kCount;
  u32 word[(kBytes + 3) / 4];

  INLINE Held<T> operator[](int lane) const {
    if constexpr (sizeof(T) == 8) {
      return Element<T>::decode(word[2 * lane] | u64(word[2 * lane + 1]) << 32);
    } else {
      const u32 bits = word[lane * sizeof(T) / 4];
      if (kSame<T, bf16> && lane % 2 == 1) return Held<T>(__uint_as_float(bits & 0xFFFF0000));
      return Element<T>::decode(bits >> lane * sizeof(T) % 4 * 8);
    }
  }
};

template <int kCount, class T>
INLINE Packed<T, kCount> load(const T* from) {
  constexpr int kBytes = sizeof(T) * kCount;
  if constexpr (kBytes == 16) {
    const uint4 v = *reinterpret_cast<const uint4*>(from);
    return {{v.x, v.y, v.z, v.w}};
  } else if constexpr (kBytes == 8) {
    const uint2 v = *reinterpret_cast<const uint2*>(from);
    return {{v.x, v.y}};
  } else if constexpr (kBytes == 4) {
    return {{*reinterpret_cast<const u32*>(from)}};
  } else if constexpr (kBytes == 2) {
    return {{*reinterpret_cast<const u16*>(from)}};
  } else {
    return {{*reinterpret_cast<const u8*>(from)}};
  }
}

/// Two floats as the halves of a word.
template <class T>
INLINE u32 encode_pair(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  if constexpr (kSame<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  return T::encode(low) | T::encode(high) << 16;
#endif
}

template <int kBytes>
INLINE void store_words(void* to, const u32* word) {
  if constexpr (kBytes == 16) {
    *static_cast<uint4*>(to) = {word[0], word[1], word[2], word[3]};
  } else if constexpr (kBytes == 8) {
    *static_cast<uint2*>(to) = {word[0], word[1]};
  } else if constexpr (kBytes == 4) {
    *static_cast<u32*>(to) = word[0];
  } else if constexpr (kBytes == 2) {
    *static_cast<u16*>(to) = u16(word[0]);
  } else {
    *static_cast<u8*>(to) = u8(word[0]);
  }
}

/// To global memory. An `if` would become a branch, past which the compiler moves no work.
template <int kBytes>
INLINE void store_words(void* to, const u32* word, bool when) {
#define STORE(kind, values, ...)                                                          \
  asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p st.global." kind " [%0], " values \
               ";}" ::"l"(to),                                                            \
               "r"(u32(when)), __VA_ARGS__)
  if constexpr (kBytes == 16)
    STORE("v4.b32", "{%2, %3, %4, %5}", "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3]));
  if constexpr (kBytes == 8) STORE("v2.b32", "{%2, %3}", "r"(word[0]), "r"(word[1]));
  if constexpr (kBytes == 4) STORE("b32", "%2", "r"(word[0]));
  if constexpr (kBytes == 2) STORE("b16", "%2", "r"(word[0]));
  if constexpr (kBytes == 1) STORE("b8", "%2", "r"(word[0]));
#undef STORE
}

/// `when` is a condition, or left out.
template <int kCount, class T, class... When>
INLINE void store(T* to, const Held<T> (&values)[kCount], When... when) {
  constexpr int kBytes = sizeof(T) * kCount;
  u32 word[(kBytes + 3) / 4] = {};
#pragma unroll
  for (int lane = 0; lane < kCount; ++lane) {
    if constexpr ((kSame<T, f16> || kSame<T, bf16>) && kCount > 1) {
      if (lane % 2 == 1) word[lane / 2] = encode_pair<T>(values[lane - 1], values[lane]);
    } else if constexpr (sizeof(T) == 8) {
      const u64 bits = Element<T>::encode(values[lane]);
      word[2 * lane] = u32(bits);
      word[2 * lane + 1] = u32(bits >> 32);
    } else {
      word[lane * sizeof(T) / 4] |= u32(Element<T>::encode(values[lane]))
                                    << lane * sizeof(T) % 4 * 8;
    }
  }
  store_words<kBytes>(to, word, when...);
}

/// Any value as another lane of the warp holds it.
template <class T>
INLINE T from_lane(const T& value, int lane) {
  if constexpr (__is_empty(T)) {
    return value;
  } else if constexpr (sizeof(T) < 4) {
    return T(__shfl_sync(~0u, int(value), lane));
  } else {
    u32 words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (u32& word : words) word = __shfl_sync(~0u, word, lane);
    T result;
    memcpy(&result, words, sizeof(T));
    return result;
  }
}
