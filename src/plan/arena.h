#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace burnish {

/// Memory that is in use from step `first` to step `last`, inclusive.
struct Lifetime {
  size_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  std::vector<size_t> offsets;
  size_t bytes = 0;
  /// The most that is in use at one step: no layout can be smaller.
  size_t peak_live_bytes = 0;
};

constexpr size_t kArenaAlignment = 256;

/// Gives each lifetime an offset, such that two which overlap in time do not overlap in memory.
ArenaLayout lay_out_arena(std::span<const Lifetime> lifetimes);

}  // namespace burnish
