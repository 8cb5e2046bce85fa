#pragma once

#include "ir/region.h"

namespace burnish {

/// Below this, another launch costs about as much as the guards do.
constexpr int64_t kLeastCutElements = 4096;

/// Cuts a region's outer loops where guards change, so that each part of a concatenation, and the
/// interior of a padded image, is plain work. The region has no anchor. The cuts hold at any sizes,
/// at some of which a piece may be empty.
std::vector<Region> cut_at_guards(const Region& region);

}  // namespace burnish
