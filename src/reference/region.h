#pragma once

#include <optional>
#include <span>

#include "ir/region.h"

namespace burnish::reference {

/// Runs any region on host memory, a scalar at a time. It defines what a region means.
/// Returns the node that met an index out of range, if one did: a subscript, or the anchor.
std::optional<int> run_region(const Region& region, std::span<void* const> operands,
                              std::span<const int64_t> symbols);

}  // namespace burnish::reference
