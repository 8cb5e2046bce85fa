// Elementwise functions and reductions, compiled once for each of Highway's targets.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "cpu/simd/routines.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/arithmetic.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/functions-inl.h"
#include "cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// Highway's functions hold only within a range. The C library serves vectors that leave it.
template <Fn kFn>
HWY_INLINE Floats limited_function(Floats x) {
  const Tag<float> tag;
  const Floats size = hn::Abs(x);
  const Floats huge = splat(1e37F);
  if (kFn == Fn::log && hn::AllTrue(tag, hn::And(hn::Gt(x, splat(1e-37F)), hn::Lt(x, huge)))) {
    return hn::Log(tag, x);
  }
  if (kFn == Fn::log1p && hn::AllTrue(tag, hn::And(hn::Gt(x, splat(-1.0F)), hn::Lt(x, huge)))) {
    return hn::Log1p(tag, x);
  }
  if (kFn == Fn::expm1 && hn::AllTrue(tag, hn::Lt(size, splat(80.0F)))) return hn::Expm1(tag, x);
  if (kFn == Fn::sin && hn::AllTrue(tag, hn::Lt(size, splat(4096.0F)))) return hn::Sin(tag, x);
  if (kFn == Fn::cos && hn::AllTrue(tag, hn::Lt(size, splat(4096.0F)))) return hn::Cos(tag, x);
  if (kFn == Fn::atan && hn::AllTrue(tag, hn::Lt(size, huge))) return hn::Atan(tag, x);
  if (kFn == Fn::asin && hn::AllTrue(tag, hn::Le(size, splat(1.0F)))) return hn::Asin(tag, x);
  if (kFn == Fn::acos && hn::AllTrue(tag, hn::Le(size, splat(1.0F)))) return hn::Acos(tag, x);
  std::array<float, kLanes> lanes{};
  store(x, lanes.data());
  for (float& lane : lanes) {
    lane = static_cast<float>(apply(kFn, DataType::f32, std::array{Scalar{.f = lane}}).f);
  }
  return load(lanes.data());
}

template <Fn kFn, class V>
HWY_INLINE V unary(V x) {
  if constexpr (kFn == Fn::neg) {
    return hn::Neg(x);
  } else if constexpr (kFn == Fn::abs) {
    return hn::Abs(x);
  } else if constexpr (kFn == Fn::floor) {
    return hn::Floor(x);
  } else if constexpr (kFn == Fn::ceil) {
    return hn::Ceil(x);
  } else if constexpr (kFn == Fn::round) {
    return hn::Round(x);
  } else if constexpr (kFn == Fn::sqrt) {
    return hn::Sqrt(x);
  } else if constexpr (kFn == Fn::exp) {
    return vector_exp(x);
  } else if constexpr (kFn == Fn::tanh) {
    return vector_tanh(x);
  } else if constexpr (kFn == Fn::erf) {
    return vector_erf(x);
  } else if constexpr (kFn == Fn::sigmoid) {
    return vector_sigmoid(x);
  } else {
    return limited_function<kFn>(x);
  }
}

template <Fn kFn, class V>
HWY_INLINE V binary(V a, V b) {
  if constexpr (kFn == Fn::add) {
    return a + b;
  } else if constexpr (kFn == Fn::sub) {
    return a - b;
  } else if constexpr (kFn == Fn::mul) {
    return a * b;
  } else if constexpr (kFn == Fn::div) {
    return a / b;
  } else if constexpr (std::is_integral_v<hn::TFromV<V>>) {
    return kFn == Fn::min ? hn::Min(a, b) : hn::Max(a, b);
  } else {
    return kFn == Fn::min ? lesser(a, b) : greater(a, b);
  }
}

/// Integers are computed unsigned, where overflow is defined.
template <Fn kFn, class T>
HWY_INLINE T scalar_binary(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    const auto x = static_cast<uint64_t>(a);
    const auto y = static_cast<uint64_t>(b);
    switch (kFn) {
      case Fn::add: return x + y;
      case Fn::sub: return x - y;
      case Fn::mul: return x * y;
      case Fn::bit_and: return x & y;
      case Fn::bit_or: return x | y;
      case Fn::bit_xor: return x ^ y;
      case Fn::shift_left: return y < 64 ? x << y : 0;
      case Fn::shift_right: return y < 64 ? x >> y : 0;
      case Fn::div: return b == 0 || b == -1 ? x * y : static_cast<uint64_t>(a / b);
      case Fn::rem: return b == 0 || b == -1 ? 0 : a % b;
      default: return kFn == Fn::min ? std::min(a, b) : std::max(a, b);
    }
  } else {
    if (kFn == Fn::add || kFn == Fn::mul) return kFn == Fn::add ? a + b : a * b;
    return (kFn == Fn::min ? a < b : a > b) || std::isnan(a) ? a : b;
  }
}

template <Fn kFn>
HWY_INLINE int64_t integer_unary(int64_t x) {
  return kFn == Fn::neg || x < 0 ? scalar_binary<Fn::sub, int64_t>(0, x) : x;
}

template <Fn kFn, class T>
HWY_INLINE uint8_t comparison(T a, T b) {
  if (kFn == Fn::equal) return a == b;
  return kFn == Fn::less ? a < b : a <= b;
}

template <Fn kFn, class T>
void map_vectors(const Call& call) {
  const int64_t rest = call.columns % kLanesOf<T>;
  const int64_t whole = call.columns - rest;
  for (int64_t row = 0; row < call.rows; ++row) {
    auto* const out = call.out.row<T>(row);
    const auto* const x = call.in[0].row<T>(row);
    for (int64_t i = 0; i < whole; i += kLanesOf<T>) store(unary<kFn>(load(x + i)), out + i);
    if (rest > 0) store_first(unary<kFn>(load_first<T>(x + whole, rest, 1)), out + whole, rest);
  }
}

template <Fn kFn, class T, bool kOneLeft, bool kOneRight>
HWY_INLINE void combine_rows(const Call call) {
  const int64_t rest = call.columns % kLanesOf<T>;
  const int64_t whole = call.columns - rest;
  for (int64_t row = 0; row < call.rows; ++row) {
    auto* const out = call.out.row<T>(row);
    const auto* const a = call.in[0].row<T>(row);
    const auto* const b = call.in[1].row<T>(row);
    const Vector<T> left = splat(*a);
    const Vector<T> right = splat(*b);
#pragma GCC unroll 2
    for (int64_t i = 0; i < whole; i += kLanesOf<T>) {
      store(binary<kFn>(kOneLeft ? left : load(a + i), kOneRight ? right : load(b + i)), out + i);
    }
    if (rest == 0) continue;
    store_first(binary<kFn>(kOneLeft ? left : load_first<T>(a + whole, rest, 1),
                            kOneRight ? right : load_first<T>(b + whole, rest, 1)),
                out + whole, rest);
  }
}

template <Fn kFn, class T>
void combine_vectors(const Call& call) {
  if (call.in[0].broadcast) return combine_rows<kFn, T, true, false>(call);
  if (call.in[1].broadcast) return combine_rows<kFn, T, false, true>(call);
  combine_rows<kFn, T, false, false>(call);
}

// Through doubles, since exp multiplies the error of the logarithm by the size of its argument.
[[maybe_unused]] void powers(const Call& call) {
  constexpr int64_t kStep = kLanesOf<double>;
  const Tag<double> tag;
  for (int64_t row = 0; row < call.rows; ++row) {
    for (int64_t first = 0; first < call.columns; first += kStep) {
      const int64_t count = std::min(kStep, call.columns - first);
      const auto widened = [&](const Rows& rows) HWY_ATTR {
        const hn::Rebind<float, Tag<double>> narrow;
        if (rows.broadcast) return splat<double>(rows.at<float>(row, 0));
        std::array<float, kStep> lanes{};
        const float* const from = rows.row<float>(row) + first;
        if (count < kStep) std::copy_n(from, count, lanes.begin());
        return hn::PromoteTo(tag, hn::LoadU(narrow, count < kStep ? lanes.data() : from));
      };
      const Vector<double> base = widened(call.in[0]);
      const Vector<double> logarithm = widened(call.in[1]) * hn::Log(tag, base);
      const auto ordinary = hn::And(hn::And(hn::Gt(base, splat(0.0)), hn::IsFinite(base)),
                                    hn::Lt(hn::Abs(logarithm), splat(80.0)));
      std::array<double, kStep> results{};
      store(hn::IfThenElseZero(ordinary, hn::Exp(tag, hn::IfThenElseZero(ordinary, logarithm))),
            results.data());
      for (int64_t i = 0; i < count; ++i) {
        if (results[i] == 0) {
          results[i] = std::pow(double{call.in[0].at<float>(row, first + i)},
                                double{call.in[1].at<float>(row, first + i)});
        }
        call.out.row<float>(row)[first + i] = static_cast<float>(results[i]);
      }
    }
  }
}

template <class T>
void select_elements(const Call& call) {
  const int64_t columns = call.columns;
  for (int64_t row = 0; row < call.rows; ++row) {
    auto* const out = call.out.row<T>(row);
    const auto* const condition = call.in[0].row<uint8_t>(row);
    const auto* const a = call.in[1].row<T>(row);
    const auto* const b = call.in[2].row<T>(row);
    if (call.in[0].broadcast) {
      std::memcpy(out, *condition != 0 ? a : b, columns * sizeof(T));
      continue;
    }
#pragma omp simd
    for (int64_t i = 0; i < columns; ++i) {
      const T then = a[i];
      const T otherwise = b[i];
      out[i] = condition[i] != 0 ? then : otherwise;
    }
  }
}

/// Each lane of a sum takes few enough terms to stay accurate in f32.
template <Fn kFn, class T>
HWY_INLINE T fold_row(const T* x, int64_t count) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  constexpr T kExtreme = kFn == Fn::min ? kInfinity : -kInfinity;
  constexpr T kIdentity = kFn == Fn::add ? 0 : kExtreme;
  constexpr int64_t kStep = kLanesOf<T>;
  const Tag<T> tag;
  // The processor's own extremes lose a NaN, so that is looked for apart.
  auto has_nan = hn::FirstN(tag, 0);
  const auto term = [&](Vector<T> values) HWY_ATTR {
    if (kFn != Fn::add) has_nan = hn::Or(has_nan, hn::IsNaN(values));
    return values;
  };
  const auto both = [](Vector<T> a, Vector<T> b) HWY_ATTR {
    if (kFn == Fn::add) return a + b;
    return kFn == Fn::min ? hn::Min(a, b) : hn::Max(a, b);
  };
  const auto pair = [&](const T* at)
                        HWY_ATTR { return both(term(load(at)), term(load(at + kStep))); };
  Vector<T> first = splat(kIdentity);
  Vector<T> second = first;
  int64_t i = 0;
  for (; i + (4 * kStep) <= count; i += 4 * kStep) {
    first = both(first, pair(x + i));
    second = both(second, pair(x + i + (2 * kStep)));
  }
  for (; i + kStep <= count; i += kStep) first = both(first, term(load(x + i)));
  if (i < count) second = both(second, term(load_first(x + i, count - i, kIdentity)));
  const Vector<T> lanes = both(first, second);
  if (kFn == Fn::add) return hn::GetLane(hn::SumOfLanes(tag, lanes));
  if (!hn::AllFalse(tag, has_nan)) return std::numeric_limits<T>::quiet_NaN();
  return hn::GetLane(kFn == Fn::min ? hn::MinOfLanes(tag, lanes) : hn::MaxOfLanes(tag, lanes));
}

template <Fn kFn, class T, class Total>
void fold(const Call& call) {
  constexpr int64_t kRun = 64 * kLanesOf<T>;
  const int64_t columns = call.columns;
  int64_t row = 0;
  for (; !call.out.broadcast && call.out.pitch == 0 && row + kRowsFoldedTogether <= call.rows;
       row += kRowsFoldedTogether) {
    auto* const totals = call.out.row<Total>(0);
    const Rows terms{call.in[0].row<char>(row), call.in[0].pitch};
#pragma omp simd
    for (int64_t i = 0; i < columns; ++i) {
      Total total = totals[i];
      BURNISH_UNROLL
      for (int64_t down = 0; down < kRowsFoldedTogether; ++down)
        total = scalar_binary<kFn, Total>(total, terms.row<T>(down)[i]);
      totals[i] = total;
    }
  }
  for (; row < call.rows; ++row) {
    auto* const totals = call.out.row<Total>(row);
    const auto* const x = call.in[0].row<T>(row);
    if (!call.out.broadcast) {
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) totals[i] = scalar_binary<kFn, Total>(totals[i], x[i]);
      continue;
    }
    Total total = *totals;
    if constexpr (std::is_integral_v<T> || kFn == Fn::mul) {
      for (int64_t i = 0; i < columns; ++i) total = scalar_binary<kFn, Total>(total, x[i]);
    } else {
      for (int64_t i = 0; i < columns; i += kRun) {
        total = scalar_binary<kFn, Total>(total, fold_row<kFn>(x + i, std::min(kRun, columns - i)));
      }
    }
    *totals = total;
  }
}

template <class T>
Routine common_routine(Fn fn) {
  switch (fn) {
    case Fn::equal: return combine_elements<uint8_t, T, comparison<Fn::equal, T>>;
    case Fn::less: return combine_elements<uint8_t, T, comparison<Fn::less, T>>;
    case Fn::less_equal: return combine_elements<uint8_t, T, comparison<Fn::less_equal, T>>;
    case Fn::select: return select_elements<T>;
    default: return nullptr;
  }
}

template <class T>
Routine float_routine(Fn fn) {
  switch (fn) {
    case Fn::neg: return map_vectors<Fn::neg, T>;
    case Fn::abs: return map_vectors<Fn::abs, T>;
    case Fn::sqrt: return map_vectors<Fn::sqrt, T>;
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
    case Fn::floor: return map_vectors<Fn::floor, T>;
    case Fn::ceil: return map_vectors<Fn::ceil, T>;
    case Fn::round: return map_vectors<Fn::round, T>;
#endif
    case Fn::add: return combine_vectors<Fn::add, T>;
    case Fn::sub: return combine_vectors<Fn::sub, T>;
    case Fn::mul: return combine_vectors<Fn::mul, T>;
    case Fn::div: return combine_vectors<Fn::div, T>;
    case Fn::min: return combine_vectors<Fn::min, T>;
    case Fn::max: return combine_vectors<Fn::max, T>;
    default: return common_routine<T>(fn);
  }
}

template <double (*kFunction)(double)>
HWY_INLINE float through_double(float x) {
  return static_cast<float>(kFunction(x));
}

template <double (*kFunction)(double)>
constexpr Routine kFromLibrary = map_elements<float, float, through_double<kFunction>>;

HWY_INLINE float float_remainder(float a, float b) { return std::fmod(a, b); }

Routine f32_routine(Fn fn) {
  switch (fn) {
    case Fn::tan: return kFromLibrary<std::tan>;
    case Fn::sinh: return kFromLibrary<std::sinh>;
    case Fn::cosh: return kFromLibrary<std::cosh>;
    case Fn::asinh: return kFromLibrary<std::asinh>;
    case Fn::acosh: return kFromLibrary<std::acosh>;
    case Fn::atanh: return kFromLibrary<std::atanh>;
    case Fn::rem: return combine_elements<float, float, float_remainder>;
    case Fn::exp: return map_vectors<Fn::exp, float>;
    case Fn::tanh: return map_vectors<Fn::tanh, float>;
    case Fn::erf: return map_vectors<Fn::erf, float>;
    case Fn::sigmoid: return map_vectors<Fn::sigmoid, float>;
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128  // where the C library does better
    case Fn::expm1: return map_vectors<Fn::expm1, float>;
    case Fn::log: return map_vectors<Fn::log, float>;
    case Fn::log1p: return map_vectors<Fn::log1p, float>;
    case Fn::atan: return map_vectors<Fn::atan, float>;
    case Fn::asin: return map_vectors<Fn::asin, float>;
    case Fn::acos: return map_vectors<Fn::acos, float>;
    case Fn::pow: return powers;
    case Fn::sin: return map_vectors<Fn::sin, float>;
    case Fn::cos: return map_vectors<Fn::cos, float>;
#endif
    default: return float_routine<float>(fn);
  }
}

template <Fn kFn>
constexpr Routine kOfIntegers = combine_elements<int64_t, int64_t, scalar_binary<kFn, int64_t>>;

HWY_INLINE int64_t floor_quotient(int64_t a, int64_t b) {
  return b <= 0 ? 0 : (a / b) - (a % b < 0 ? 1 : 0);
}

// For these a division of doubles is exact once truncated, and it has vector instructions.
bool are_moderate(const Call& call) {
  uint64_t bits = 0;
  for (int64_t row = 0; row < call.rows; ++row) {
    const std::array counts{call.in[0].broadcast ? 1 : call.columns,
                            call.in[1].broadcast ? 1 : call.columns};
    for (int64_t i = 0; i < counts[0]; ++i) bits |= call.in[0].row<uint64_t>(row)[i];
    for (int64_t i = 0; i < counts[1]; ++i) bits |= call.in[1].row<uint64_t>(row)[i] - 1;
  }
  return bits < uint64_t{1} << 52U;
}

HWY_INLINE int64_t moderate_quotient(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<double>(a) / static_cast<double>(b));
}

HWY_INLINE int64_t moderate_remainder(int64_t a, int64_t b) {
  return a - (moderate_quotient(a, b) * b);
}

template <auto kAny, auto kModerate>
void divide(const Call& call) {
  if (are_moderate(call)) return combine_elements<int64_t, int64_t, kModerate>(call);
  combine_elements<int64_t, int64_t, kAny>(call);
}

void divide_sizes(const Call& call) { divide<floor_quotient, moderate_quotient>(call); }

template <Fn kFn>
HWY_INLINE uint64_t unsigned_division(uint64_t a, uint64_t b) {
  if (b == 0) return 0;
  return kFn == Fn::div ? a / b : a % b;
}

template <Fn kFn, auto kModerate>
void divide_integers(const Call& call) {
  if (call.operation.from == DataType::u64) return divide<unsigned_division<kFn>, kModerate>(call);
  divide<scalar_binary<kFn, int64_t>, kModerate>(call);
}

HWY_INLINE int64_t shifted_i32(int64_t a, int64_t b) { return b >= 0 && b < 32 ? a >> b : 0; }

void shift_right(const Call& call) {
  if (call.operation.from != DataType::i32) return kOfIntegers<Fn::shift_right>(call);
  combine_elements<int64_t, int64_t, shifted_i32>(call);
}

Routine integer_routine(Fn fn) {
  switch (fn) {
    case Fn::neg: return map_elements<int64_t, int64_t, integer_unary<Fn::neg>>;
    case Fn::abs: return map_elements<int64_t, int64_t, integer_unary<Fn::abs>>;
    case Fn::add: return kOfIntegers<Fn::add>;
    case Fn::sub: return kOfIntegers<Fn::sub>;
    case Fn::mul: return kOfIntegers<Fn::mul>;
    case Fn::div: return divide_integers<Fn::div, moderate_quotient>;
    case Fn::rem: return divide_integers<Fn::rem, moderate_remainder>;
    case Fn::min: return kOfIntegers<Fn::min>;
    case Fn::max: return kOfIntegers<Fn::max>;
    case Fn::bit_and: return kOfIntegers<Fn::bit_and>;
    case Fn::bit_or: return kOfIntegers<Fn::bit_or>;
    case Fn::bit_xor: return kOfIntegers<Fn::bit_xor>;
    case Fn::shift_left: return kOfIntegers<Fn::shift_left>;
    case Fn::shift_right: return shift_right;
    default: return common_routine<int64_t>(fn);
  }
}

template <Fn kFn>
constexpr Routine kOfBooleans = combine_elements<uint8_t, uint8_t, scalar_binary<kFn, uint8_t>>;

Routine boolean_routine(Fn fn) {
  switch (fn) {
    case Fn::min:
    case Fn::bit_and: return kOfBooleans<Fn::bit_and>;
    case Fn::max:
    case Fn::bit_or: return kOfBooleans<Fn::bit_or>;
    case Fn::bit_xor: return kOfBooleans<Fn::bit_xor>;
    default: return common_routine<uint8_t>(fn);
  }
}

template <class T, class Wide>
Routine fold_of(Fn fn) {
  if (fn == Fn::add) return fold<Fn::add, T, Wide>;
  if (fn == Fn::mul) return fold<Fn::mul, T, Wide>;
  return fn == Fn::min ? fold<Fn::min, T, T> : fold<Fn::max, T, T>;
}

Routine find_arithmetic(Fn fn, DataType held) {
  if (held == DataType::f32) return f32_routine(fn);
  if (held == DataType::boolean) return boolean_routine(fn);
  if (held == DataType::i8) return fn == Fn::max ? combine_vectors<Fn::max, int8_t> : nullptr;
  if (held == DataType::u8) return fn == Fn::max ? combine_vectors<Fn::max, uint8_t> : nullptr;
  return held == DataType::f64 ? float_routine<double>(fn) : integer_routine(fn);
}

Routine find_fold(Fn fn, DataType held) {
  if (held == DataType::f32) return fold_of<float, double>(fn);
  if (held == DataType::boolean)
    return fn == Fn::min ? fold<Fn::min, uint8_t, uint8_t> : fold<Fn::max, uint8_t, uint8_t>;
  return held == DataType::f64 ? fold_of<double, double>(fn) : fold_of<int64_t, int64_t>(fn);
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

Routine arithmetic_routine(InstructionSet set, Fn fn, DataType held) {
  return BURNISH_DISPATCH(set, find_arithmetic)(fn, held);
}

Routine floor_division_routine(InstructionSet set) { return BURNISH_DISPATCH(set, divide_sizes); }

Routine fold_routine(InstructionSet set, Fn fn, DataType held) {
  return BURNISH_DISPATCH(set, find_fold)(fn, held);
}

}  // namespace burnish::cpu
#endif
