// The vector maths against the C library, over the whole range of f32.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

#include "cpu/half.h"
#include "cpu/simd/routines.h"
#include "cpu_regions.h"

namespace burnish::cpu {
namespace {

// Evenly spaced bit patterns, and the floats nearest the zeros of sin and cos.
std::vector<float> samples() {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> values;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 16411) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (int i = 1; i < 3000; ++i) values.push_back(static_cast<float>(i * std::acos(0.0)));
  values.insert(values.end(), {kInfinity, -kInfinity, -0.0F, 88.72283F, 88.72284F, -103.9F, -1, 1});
  return values;
}

double ulps_between(float got, double want) {
  const auto rounded = static_cast<float>(want);
  if (std::isnan(want) ? std::isnan(got) : got == rounded) return 0;
  if (!std::isfinite(got) || !std::isfinite(rounded)) return HUGE_VAL;
  const int exponent = std::max(std::ilogb(rounded), std::numeric_limits<float>::min_exponent - 1);
  return std::abs(got - want) / std::ldexp(1.0, exponent - 23);
}

TEST(CpuFunctions, AreWithinAFewUlpsEverywhere) {
  const std::vector<std::pair<Fn, double>> limits = {
      {Fn::exp, 1.5}, {Fn::erf, 1.5}, {Fn::tanh, 1.5}, {Fn::sigmoid, 3},
      {Fn::log, 2},   {Fn::log1p, 3}, {Fn::expm1, 3},  {Fn::sin, 3},
      {Fn::cos, 3},   {Fn::atan, 3},  {Fn::asin, 3},   {Fn::acos, 3},
      {Fn::sqrt, 0},  {Fn::floor, 0}, {Fn::ceil, 0},   {Fn::round, 0}};
  std::vector<float> x = samples();
  std::vector<float> y(x.size());
  for (const auto& [fn, limit] : limits) {
    std::vector<double> want;
    want.reserve(x.size());
    for (const float value : x)
      want.push_back(apply(fn, DataType::f64, std::array{Scalar{.f = value}}).f);
    for (const InstructionSet set : instruction_sets()) {
      const Routine routine = arithmetic_routine(set, fn, DataType::f32);
      if (routine == nullptr) continue;
      routine({{reinterpret_cast<char*>(y.data())},
               {Rows{reinterpret_cast<char*>(x.data())}},
               1,
               std::ssize(x)});
      std::pair<double, float> worst;
      for (size_t i = 0; i < x.size(); ++i)
        worst = std::max(worst, {ulps_between(y[i], want[i]), x[i]});
      EXPECT_LE(worst.first, limit)
          << name_of(fn) << " of " << worst.second << " on " << name_of(set);
    }
  }
}

void expect_half(DataType type, float (*decode)(uint16_t), uint16_t (*encode)(float)) {
  const auto same = [](double a, double b) { return std::isnan(a) ? std::isnan(b) : a == b; };
  for (uint32_t number = 0; number <= UINT16_MAX; ++number) {
    const auto code = static_cast<uint16_t>(number);
    ASSERT_TRUE(same(decode(code), load_scalar(type, &code, 0).f)) << code;
    const float tie = (decode(code) / 2) + (decode(code + 1) / 2);
    for (const float value :
         {decode(code), tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)}) {
      ASSERT_TRUE(same(decode(encode(value)), make_scalar(type, value).f)) << value;
    }
  }
}

TEST(CpuFunctions, RoundEveryHalfAsTheIrDoes) {
  expect_half(DataType::f16, decode_f16, encode_f16);
  expect_half(DataType::bf16, decode_bf16, encode_bf16);
}

}  // namespace
}  // namespace burnish::cpu
