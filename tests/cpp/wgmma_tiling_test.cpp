// The cost model only ranks, so these ask for the kinds of tiling that it must put forward.
#include "cuda/tactics/wgmma_tiling.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

namespace burnish::cuda {
namespace {

const DeviceInfo kH100{"H100", 90, 132, 227 << 10};

GemmWork half_product(int64_t rows, int64_t columns, int64_t depth) {
  return {.rows = rows,
          .columns = columns,
          .k_iterations = depth / 64,
          .row_bytes = 128,
          .has_weights = true};
}

WgmmaTiling best_tiling(const GemmWork& work) { return shortlist_tilings(work, kH100).at(0); }

TEST(CudaTilings, ALargeProductGetsLargeTiles) {
  const WgmmaTiling best = best_tiling(half_product(8192, 8192, 8192));
  EXPECT_GE(best.rows() * best.columns, 128 * 128);
  EXPECT_EQ(best.split_k, 1);
}

TEST(CudaTilings, TilesFillTheLastWave) {
  const WgmmaTiling best = best_tiling(half_product(33 * 192, 4 * 192, 3072));
  EXPECT_EQ(best.rows(), 192);
  EXPECT_EQ(best.columns, 192);
}

TEST(CudaTilings, FewDeepTilesAreSplit) {
  EXPECT_GT(best_tiling(half_product(64, 256, 8192)).split_k, 1);
  EXPECT_EQ(best_tiling(half_product(64, 256, 128)).split_k, 1);
}

TEST(CudaTilings, OnlyShortLoopsOverNarrowTilesAreUnrolled) {
  const WgmmaTiling narrow{.columns = 64};
  const WgmmaTiling split{.columns = 64, .split_k = 4};
  const WgmmaTiling wide{.columns = 256};
  EXPECT_TRUE(narrow.suits_unrolling(half_product(128, 768, 768)));
  EXPECT_FALSE(narrow.suits_unrolling(half_product(128, 768, 3072)));
  EXPECT_TRUE(split.suits_unrolling(half_product(128, 768, 3072)));
  EXPECT_FALSE(wide.suits_unrolling(half_product(128, 768, 768)));
}

TEST(CudaTilings, ACostlyEpilogueIsHiddenBehindProducts) {
  GemmWork work = half_product(16384, 3072, 768);
  work.epilogue_cost = 30;
  const WgmmaTiling best = best_tiling(work);
  EXPECT_TRUE(best.ping_pong || best.blocks_per_sm > 1);
}

TEST(CudaTilings, ANarrowConvolutionKeepsItsWeightsAndSharesTaps) {
  GemmWork work = half_product(128 * 56 * 56, 64, 9 * 64);
  work.taps = {3, 2, 128 * 56 * 58};
  EXPECT_TRUE(best_tiling(work).keeps_weights && best_tiling(work).shares_taps);
  work.has_weights = false;
  EXPECT_TRUE(std::ranges::none_of(shortlist_tilings(work, kH100), &WgmmaTiling::keeps_weights));
}

TEST(CudaTilings, EachFitsAndHasANameOfItsOwn) {
  for (GemmWork work :
       {half_product(1, 8, 64), half_product(4096, 768, 768), half_product(100000, 96, 1 << 26)}) {
    for (const bool sums_in_parts : {false, true}) {
      work.sums_in_parts = sums_in_parts;
      std::set<std::string> names;
      for (const WgmmaTiling& tiling : shortlist_tilings(work, kH100)) {
        const std::string name = config_of(tiling).name;
        EXPECT_TRUE(names.insert(name).second) << name;
        EXPECT_LE(tiling.shared_bytes(work) * tiling.blocks_per_sm, kH100.shared_bytes) << name;
        EXPECT_GE(tiling.stages, 2) << name;
      }
      EXPECT_FALSE(names.empty());
    }
  }
}

TEST(CudaTilings, ANameLeavesOutDefaults) {
  const WgmmaTiling tiling{.columns = 128, .warpgroups = 2, .ping_pong = true, .stages = 4};
  EXPECT_EQ(config_of(tiling).name, "columns=128,warpgroups=2,ping_pong,stages=4");
}

}  // namespace
}  // namespace burnish::cuda
