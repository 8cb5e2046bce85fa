#pragma once

#include <cstdint>
#include <random>
#include <utility>

#include "support/fork.h"

namespace burnish {

/// Numbers runs for random operators. Those with a seed use only the low half, which is a count.
class RunNumbers {
 public:
  int64_t next() {
    if (std::exchange(drawn_at_depth_, fork_depth()) != fork_depth())
      high_half_ = int64_t{std::random_device{}() >> 2U} << 32U;
    return high_half_ + count_++;
  }

 private:
  int drawn_at_depth_ = -1;
  int64_t high_half_ = 0;
  int64_t count_ = 0;
};

}  // namespace burnish
