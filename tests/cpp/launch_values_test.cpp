#include "cuda/launch_values.h"

#include <gtest/gtest.h>

#include <random>

#include "cuda/codegen/syntax.h"

namespace burnish::cuda {
namespace {

/// As `divide` in kernels/prelude.cuh.
int64_t quotient_by(int64_t dividend, const Reciprocal& reciprocal, int bits) {
  __extension__ using DoubleWord = unsigned __int128;
  return static_cast<int64_t>(DoubleWord(dividend) * 2 * reciprocal.multiplier >> bits >>
                              reciprocal.shift);
}

TEST(Reciprocal, DividesExactlyAtEveryMagnitude) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): tests must repeat
  for (const int bits : {32, 64}) {
    const int64_t most = INT64_MAX >> (64 - bits);
    std::vector<int64_t> divisors{most};
    for (int width = 1; width < bits - 1; ++width) {
      const int64_t power = int64_t{1} << width;
      divisors.insert(divisors.end(), {power - 1, power, power + 1});
      for (int i = 0; i < 20; ++i)
        divisors.push_back(power + static_cast<int64_t>(random() % power));
    }
    for (const int64_t divisor : divisors) {
      const Reciprocal reciprocal(divisor, bits);
      ASSERT_EQ(reciprocal.multiplier >> (bits - 1), 1U);
      const int64_t last = most / divisor * divisor;
      for (const int64_t n : {int64_t{0}, divisor - 1, divisor, last - 1, last, most})
        ASSERT_EQ(quotient_by(n, reciprocal, bits), n / divisor) << n << " / " << divisor;
    }
  }
}

TEST(Reciprocal, GivesZeroForADivisorOutOfRange) {
  for (const int64_t divisor : {int64_t{0}, int64_t{-3}, int64_t{1} << 31})
    EXPECT_EQ(quotient_by(INT32_MAX, Reciprocal(divisor, 32), 32), 0);
}

TEST(LaunchValues, TakeAllArithmeticOnSizesOutOfAKernel) {
  const Size height = Size::symbol(0, {1, 99}, 9);
  const Size width = Size::symbol(1, {1, 99}, 9);
  const Size plane = ceil_div(height, 2) * (width + 1);
  const Syntax syntax(Region{.outer = {plane * 8}});
  const Size i = Size::variable(AtomKind::index, 0, plane * 8);
  EXPECT_EQ(syntax.size(i * plane * 4), "i0 * Index(i64(a.slot[2])) * 4");
  EXPECT_EQ(syntax.size(i * plane), "i0 * Index(i64(a.slot[2]))");
  EXPECT_EQ(syntax.size(floor_div(i, plane)), "Index(divide(Unsigned(i0), a.slot + 3))");
  EXPECT_EQ(syntax.source("prelude.cuh", "").values,
            (std::vector<LaunchValue>{{plane}, {plane, 32}}));
}

}  // namespace
}  // namespace burnish::cuda
