#include "cuda/installations.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace burnish::cuda {
namespace {

Installation whole(const char* path, int major, int minor) {
  return {path, major, minor, "cublas", "cudnn"};
}

/// The chosen one's path, which every order must agree on.
std::string choice(std::vector<Installation> all, int driver_version, int sm = 90) {
  const auto choose = [&] {
    const Verdict best = judge(all, {.sm = sm, .driver_version = driver_version}).at(0);
    return best.objection.empty() ? best.installation.nvrtc : "none: " + best.objection;
  };
  std::ranges::sort(all, {}, &Installation::nvrtc);
  std::string first = choose();
  while (std::ranges::next_permutation(all, {}, &Installation::nvrtc).found) {
    EXPECT_EQ(choose(), first);
  }
  return first;
}

TEST(Installations, TheNewestThatSuitsTheDriverWins) {
  const std::vector all{whole("a", 12, 4), whole("b", 13, 0), whole("c", 12, 8),
                        whole("d", 13, 0), whole("e", 14, 0), whole("f", 11, 8)};
  EXPECT_EQ(choice(all, 14000), "b");
  EXPECT_EQ(choice(all, 12020), "c");
  EXPECT_EQ(choice(all, 13000, 70), "c");
}

TEST(Installations, PreferencesComeInOrder) {
  std::vector all{whole("old", 12, 1), whole("middle", 12, 8), whole("new", 13, 0)};
  all[2].cudnn.clear();
  EXPECT_EQ(choice(all, 13000), "new");
  all[2].cublas_lt.clear();
  EXPECT_EQ(choice(all, 13000), "middle");
  all[2].beside_burnish = true;
  EXPECT_EQ(choice(all, 13000), "new");
  all[0].in_use = true;
  EXPECT_EQ(choice(all, 13000), "old");
  EXPECT_EQ(choice(all, 13000, 120), "new");
  all[0].major_in_use = all[1].major_in_use = true;
  EXPECT_EQ(choice(all, 13000, 120), "middle");
}

TEST(Installations, SaysWhatIsNeeded) {
  EXPECT_EQ(choice({whole("a", 13, 0)}, 12040),
            "none: it needs driver 580 or later, and this driver is for CUDA 12.4");
  EXPECT_EQ(choice({whole("a", 12, 6)}, 13000, 100), "none: sm_100 needs CUDA 12.8 or later");
  EXPECT_EQ(choice({whole("a", 13, 0)}, 13000, 61), "none: sm_61 needs CUDA 12");
}

TEST(Installations, NvrtcIsAskedAboutAGpuThatIsNotInTheTable) {
  Installation real = choose_installation({});
  real.in_use = true;
  const std::vector all{real, whole("newer", 13, 99)};
  EXPECT_EQ(choice(all, 13000, 90), real.nvrtc);
  EXPECT_EQ(choice(all, 13000, 99), "newer");
  EXPECT_EQ(choice({real}, 13000, 99), "none: its NVRTC cannot compile for sm_99");
}

}  // namespace
}  // namespace burnish::cuda
