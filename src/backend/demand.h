// What a region asks of any device, however it is computed.
#pragma once

#include "ir/region.h"

namespace burnish {

/// By node, and then by loop: whether the node changes with it, where its guards hold.
std::vector<std::vector<bool>> loops_used(const Region& region);

struct Demand {
  /// Each element that is read or written counts once.
  double bytes = 0;
  /// Of matrix work alone. A multiplication and an addition are two.
  double operations = 0;
};

Demand demand_of(const Region& region, std::span<const int64_t> symbols);

}  // namespace burnish
