#pragma once

#include "ir/region.h"

namespace burnish::cpu {

/// Cuts a large region's outer loops where guards change, so that each part of a concatenation, and
/// the interior of a padded image, is plain work. The region has no anchor.
std::vector<Region> cut_at_guards(const Region& region);

}  // namespace burnish::cpu
