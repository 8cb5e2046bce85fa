#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>
#include <vector>

#include "burnish/error.h"
#include "cpu/threads.h"

namespace burnish::cpu {
namespace {

TEST(CpuThreads, DoEachTaskOnce) {
  // There may be more shares than threads, and then the threads must take over the rest.
  for (const int threads : {1, 2, 7}) {
    for (const int64_t count : {0, 1, 3, 1000}) {
      std::vector<int> done(count);
      parallel_for(count, threads, [&](int64_t first, int64_t last) {
        for (int64_t task = first; task < last; ++task) ++done[task];
      });
      EXPECT_EQ(std::ranges::count(done, 1), count);
    }
  }
}

TEST(CpuThreads, HandAnErrorToTheCaller) {
  const auto fail_at_end = [](int64_t /*first*/, int64_t last) {
    if (last == 100) throw Error("the last task failed");
  };
  EXPECT_THROW(parallel_for(100, 2, fail_at_end), Error);
}

TEST(CpuThreads, RoundAContainersQuotaUp) {
  const auto cores = [](const char* text) {
    std::istringstream file(text);
    return cores_in_quota(file);
  };
  EXPECT_EQ(cores("250000 100000\n"), 3);
  EXPECT_EQ(cores("50000 100000\n"), 1);
  EXPECT_EQ(cores("max 100000\n"), std::nullopt);
  EXPECT_EQ(cores(""), std::nullopt);
}

}  // namespace
}  // namespace burnish::cpu
