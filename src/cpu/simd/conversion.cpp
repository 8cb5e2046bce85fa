// Conversions between types, compiled once for each of Highway's targets.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/half.h"
#include "cpu/simd/routines.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/conversion.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/loops-inl.h"
#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

template <class Out, class In>
HWY_INLINE Out cast(In value) {
  if constexpr (std::is_floating_point_v<In> && std::is_integral_v<Out>) {
    constexpr In kLimit = 0x1p63;
    const In low = value < -kLimit ? -kLimit : value;
    const auto within = static_cast<Out>(low < kLimit ? low : 0);
    return value >= kLimit ? std::numeric_limits<Out>::max() : within;
  } else if constexpr (std::is_integral_v<In> && std::is_floating_point_v<Out>) {
    return static_cast<Out>(static_cast<double>(value));
  } else {
    return static_cast<Out>(value);  // NOLINT(bugprone-signed-char-misuse,cert-str34-c)
  }
}

template <class Out, class In>
constexpr Routine kCast = map_elements<Out, In, cast<Out, In>>;

HWY_INLINE uint8_t is_set(uint8_t byte) { return byte != 0 ? 1 : 0; }

Routine from_boolean(DataType to) {
  if (to == DataType::boolean) return map_elements<uint8_t, uint8_t, is_set>;
  if (to == DataType::f32) return map_elements<float, uint8_t, cast<int32_t, uint8_t>>;
  return to == DataType::f64 ? kCast<double, uint8_t> : kCast<int64_t, uint8_t>;
}

/// The processor's own conversions for whole vectors, where it has them.
template <bool kEncodes>
void recode_f16(const Call& call) {
  for (int64_t row = 0; row < call.rows; ++row) {
    auto* const floats = (kEncodes ? call.in[0] : call.out).row<float>(row);
    auto* const codes = (kEncodes ? call.out : call.in[0]).row<uint16_t>(row);
    const int64_t columns = call.columns;
    int64_t i = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    const hn::Rebind<hwy::float16_t, Tag<float>> tag;
    for (; i + kLanes <= columns; i += kLanes) {
      auto* const halves = reinterpret_cast<hwy::float16_t*>(codes + i);
      if (kEncodes) hn::StoreU(hn::DemoteTo(tag, load(floats + i)), tag, halves);
      if (!kEncodes) store(hn::PromoteTo(Tag<float>(), hn::LoadU(tag, halves)), floats + i);
    }
#endif
    for (; i < columns; ++i) {
      if (kEncodes) codes[i] = encode_f16(floats[i]);
      if (!kEncodes) floats[i] = decode_f16(codes[i]);
    }
  }
}

Routine to_i64(DataType from) {
  switch (from) {
    case DataType::i8: return kCast<int64_t, int8_t>;
    case DataType::u8: return kCast<int64_t, uint8_t>;
    case DataType::i16: return kCast<int64_t, int16_t>;
    case DataType::u16: return kCast<int64_t, uint16_t>;
    case DataType::i32: return kCast<int64_t, int32_t>;
    case DataType::u32: return kCast<int64_t, uint32_t>;
    case DataType::f32: return kCast<int64_t, float>;
    case DataType::f64: return kCast<int64_t, double>;
    default: return nullptr;
  }
}

Routine from_i64(DataType to) {
  if (to == DataType::f32) return kCast<float, int64_t>;
  if (to == DataType::f64) return kCast<double, int64_t>;
  if (is_float(to)) return nullptr;
  if (size_of(to) == 1) return kCast<uint8_t, int64_t>;
  return size_of(to) == 2 ? kCast<uint16_t, int64_t> : kCast<uint32_t, int64_t>;
}

Routine find_conversion(DataType from, DataType to) {
  using enum DataType;
  if (from == boolean) return from_boolean(to);
  if (to == i64) return to_i64(from);
  if (from == i64) return from_i64(to);
  if (from == f32 && to == f64) return kCast<double, float>;
  if (from == f64 && to == f32) return kCast<float, double>;
  if (from == f32 && to == f16) return recode_f16<true>;
  if (from == f32 && to == bf16) return map_elements<uint16_t, float, encode_bf16>;
  if (from == f16 && to == f32) return recode_f16<false>;
  if (from == bf16 && to == f32) return map_elements<float, uint16_t, decode_bf16>;
  return nullptr;
}

HWY_INLINE int32_t word_from_float(float x) { return static_cast<int32_t>(std::isnan(x) ? 0 : x); }
HWY_INLINE float float_from_word(int32_t x) { return static_cast<float>(x); }

Routine find_word_conversion(DataType from, DataType to) {
  if (from == DataType::i8) return kCast<int32_t, int8_t>;
  if (from == DataType::u8) return kCast<int32_t, uint8_t>;
  if (from == DataType::f32) return map_elements<int32_t, float, word_from_float>;
  if (to == DataType::f32) return map_elements<float, int32_t, float_from_word>;
  return kCast<uint8_t, int32_t>;
}

void quantize(const Call& call) {
  const Quantization how = call.operation.quantization;
  const int64_t columns = call.columns;
  for (int64_t row = 0; row < call.rows; ++row) {
    auto* const out = call.out.row<int32_t>(row);
    const auto* const x = call.in[0].row<float>(row);
#pragma omp simd
    for (int64_t i = 0; i < columns; ++i) {
      const float raised = x[i] > how.low ? x[i] : how.low;
      const float sum = (raised < how.high ? raised : how.high) + Quantization::kRounder;
      out[i] = std::isnan(x[i]) ? 0 : std::bit_cast<int32_t>(sum) + how.shift();
    }
  }
}

template <Fn kFn>
HWY_INLINE uint32_t combine_words(uint32_t a, uint32_t b) {
  if (kFn == Fn::mul) return a * b;
  if (kFn == Fn::bit_and) return a & b;
  if (kFn == Fn::bit_or) return a | b;
  if (kFn == Fn::bit_xor) return a ^ b;
  return kFn == Fn::add ? a + b : a - b;
}

template <Fn kFn>
constexpr Routine kOfWords = combine_elements<uint32_t, uint32_t, combine_words<kFn>>;

Routine find_word_arithmetic(Fn fn) {
  switch (fn) {
    case Fn::add: return kOfWords<Fn::add>;
    case Fn::sub: return kOfWords<Fn::sub>;
    case Fn::mul: return kOfWords<Fn::mul>;
    case Fn::bit_and: return kOfWords<Fn::bit_and>;
    case Fn::bit_or: return kOfWords<Fn::bit_or>;
    default: return kOfWords<Fn::bit_xor>;
  }
}

void wrap(const Call& call) {
  const int bits = bit_width(call.operation.to);
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  const uint64_t sign = is_signed_integer(call.operation.to) ? uint64_t{1} << (bits - 1) : 0;
  const int64_t columns = call.columns;
  for (int64_t row = 0; row < call.rows; ++row) {
    auto* const out = call.out.row<uint64_t>(row);
    const auto* const x = call.in[0].row<uint64_t>(row);
#pragma omp simd
    for (int64_t i = 0; i < columns; ++i) out[i] = ((x[i] & mask) ^ sign) - sign;
  }
}

template <class T>
void spread(const Call& call) {
  for (int64_t row = 0; row < call.rows; ++row) {
    std::fill_n(call.out.row<T>(row), call.columns, *call.in[0].row<T>(row));
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

Routine conversion_routine(InstructionSet set, DataType from, DataType to) {
  return BURNISH_DISPATCH(set, find_conversion)(from, to);
}

Routine word_conversion_routine(InstructionSet set, DataType from, DataType to) {
  return BURNISH_DISPATCH(set, find_word_conversion)(from, to);
}

Routine quantization_routine(InstructionSet set) { return BURNISH_DISPATCH(set, quantize); }

Routine word_arithmetic_routine(InstructionSet set, Fn fn) {
  return BURNISH_DISPATCH(set, find_word_arithmetic)(fn);
}

Routine wrap_routine(InstructionSet set) { return BURNISH_DISPATCH(set, wrap); }

Routine spread_routine(InstructionSet set, size_t element_bytes) {
  if (element_bytes == 1) return BURNISH_DISPATCH(set, spread<uint8_t>);
  return element_bytes == 4 ? BURNISH_DISPATCH(set, spread<uint32_t>)
                            : BURNISH_DISPATCH(set, spread<uint64_t>);
}

}  // namespace burnish::cpu
#endif
