// The f32 functions that networks spend their time in, right over the whole range. The polynomials
// are weighted minimax fits, highest power first. It is read once for each target, so has no guard.

#include <numbers>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// NaN passes.
HWY_INLINE Floats at_most(Floats x, float limit) {
  return hn::IfThenElse(hn::Gt(x, splat(limit)), splat(limit), x);
}

/// e^x as mantissa * 2^exponent.
struct Exponential {
  Floats mantissa;
  Vector<int32_t> exponent;
  Floats float_exponent;
};

HWY_INLINE Exponential split_exp(Floats x) {
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  const Floats shift = splat(0x1.8p23F);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shift);
  const Floats n = shifted - shift;
  // ln 2 in two parts, the first so short that its product is exact.
  constexpr float kHead = 0x1.62e4p-1F;
  constexpr auto kTail = static_cast<float>(std::numbers::ln2 - kHead);
  const Floats r = hn::NegMulAdd(n, splat(kTail), hn::NegMulAdd(n, splat(kHead), x));
  return {polynomial(r, 0.00138207432F, 0.0083686756F, 0.0416682661F, 0.166665211F, 0.49999994F,
                     1.0F, 1.0F),
          hn::BitCast(Tag<int32_t>(), shifted) - hn::BitCast(Tag<int32_t>(), shift), n};
}

/// Unless it is `kExtreme`, the result must be normal.
template <bool kExtreme>
HWY_INLINE Floats value_of(const Exponential& parts) {
#if HWY_TARGET == HWY_AVX3
  return Floats{_mm512_maskz_scalef_ps(0xFFFF, parts.mantissa.raw, parts.float_exponent.raw)};
#else
  const auto power_of_two = [](Vector<int32_t> exponent) HWY_ATTR {
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<23>(exponent + splat<int32_t>(127)));
  };
  if (!kExtreme) return parts.mantissa * power_of_two(parts.exponent);
  // Two factors reach the subnormals and infinity.
  const auto half = hn::ShiftRight<1>(parts.exponent);
  return parts.mantissa * power_of_two(half) * power_of_two(parts.exponent - half);
#endif
}

/// For |x| below 87, and NaN.
HWY_INLINE Floats moderate_exp(Floats x) { return value_of<false>(split_exp(x)); }

HWY_INLINE Floats vector_exp(Floats x) {
  // Masked scores come here as -inf, and a product that underflows is very slow on some processors.
  const auto vanishes = hn::Lt(x, splat(-104.0F));
  const Exponential parts = split_exp(hn::IfThenZeroElse(vanishes, at_most(x, 89)));
  return hn::IfThenZeroElse(vanishes, value_of<true>(parts));
}

HWY_INLINE Floats vector_sigmoid(Floats x) {
  const Floats one = splat(1.0F);
  const Floats small = vector_exp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(hn::Lt(x, splat(0.0F)), small, one) / (one + small);
}

HWY_INLINE Floats vector_tanh(Floats x) {
  const Floats one = splat(1.0F);
  const Floats a = at_most(hn::Abs(x), 10);
  const Floats square = a * a;
  const Floats series = polynomial(square, -0.00571620278F, 0.0206497088F, -0.0537431724F,
                                   0.133314863F, -0.333332837F);
  const Floats near = hn::MulAdd(series * square, a, a);
  const Floats far = one - (splat(2.0F) / (moderate_exp(a + a) + one));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, splat(0.625F)), near, far), x);
}

HWY_INLINE Floats vector_erf(Floats x) {
  const Floats one = splat(1.0F);
  const Floats a = at_most(hn::Abs(x), 4);
  const Floats series = polynomial(a * a, 7.92036808e-05F, -0.000803076138F, 0.00519073382F,
                                   -0.026855126F, 0.112836182F, -0.376126289F, 0.128379166F);
  const Floats log_of_rest = polynomial(a - one, 9.6969874e-05F, -0.00150612753F, 0.0094845295F,
                                        -0.0412792936F, -0.843168676F, -2.63896298F, -1.84960556F);
  return hn::CopySignToAbs(
      hn::IfThenElse(hn::Lt(a, one), hn::MulAdd(series, a, a), one - moderate_exp(log_of_rest)), x);
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
