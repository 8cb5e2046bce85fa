#pragma once

#include "ir/region.h"

namespace burnish::cuda {

/// The same work with each loop shortened by its factor, which must divide its extent, and the
/// program repeated to match. Loads that the copies have in common are shared.
Region tile_region(const Region& region, std::span<const int64_t> factors);

}  // namespace burnish::cuda
