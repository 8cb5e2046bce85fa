#include "plan/arena.h"

#include <gtest/gtest.h>

#include <random>

namespace burnish {
namespace {

ArenaLayout checked_layout(const std::vector<Lifetime>& lifetimes) {
  const ArenaLayout layout = lay_out_arena(lifetimes);
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    const size_t end = layout.offsets[i] + lifetimes[i].bytes;
    EXPECT_EQ(layout.offsets[i] % kArenaAlignment, 0U);
    EXPECT_LE(end, layout.bytes);
    for (size_t j = 0; j < i; ++j) {
      const bool meet =
          lifetimes[i].first <= lifetimes[j].last && lifetimes[j].first <= lifetimes[i].last;
      const size_t other_end = layout.offsets[j] + lifetimes[j].bytes;
      const bool overlap =
          std::max(layout.offsets[i], layout.offsets[j]) < std::min(end, other_end);
      if (meet && overlap) ADD_FAILURE() << "lifetimes " << i << " and " << j << " share memory";
    }
  }
  EXPECT_GE(layout.bytes, layout.peak_live_bytes);
  return layout;
}

TEST(Arena, IsEmptyForNothing) { EXPECT_EQ(checked_layout({}).bytes, 0U); }

TEST(Arena, GivesAChainTwoPlaces) {
  std::vector<Lifetime> chain;
  for (int step = 0; step < 200; ++step) chain.push_back({1024, step, step + 1});
  const ArenaLayout layout = checked_layout(chain);
  EXPECT_EQ(layout.bytes, 2048U);
  EXPECT_EQ(layout.peak_live_bytes, 2048U);
}

TEST(Arena, KeepsAStepsInputApartFromItsOutput) {
  EXPECT_EQ(checked_layout({{256, 0, 63}, {256, 63, 64}}).bytes, 512U);
  EXPECT_EQ(checked_layout({{256, 0, 63}, {256, 64, 65}}).bytes, 256U);
}

// Most values die within a few steps, and some skip far ahead.
TEST(Arena, StaysNearThePeakOnRandomNetworks) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::minstd_rand random(seed + 1);
    std::vector<Lifetime> lifetimes;
    for (int step = 0; step < 200; ++step) {
      const size_t bytes =
          random() % 20 == 0 ? 0 : (size_t{1000} << (random() % 8)) + (random() % 100);
      const auto reach = static_cast<int>(random() % (random() % 10 == 0 ? 100 : 4));
      lifetimes.push_back({bytes, step, step + reach});
    }
    const ArenaLayout layout = checked_layout(lifetimes);
    EXPECT_LE(layout.bytes, layout.peak_live_bytes * 6 / 5) << "seed " << seed;
  }
}

}  // namespace
}  // namespace burnish
