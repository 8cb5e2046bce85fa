// What the tactics for PackedMatMul share.
#pragma once

#include "cuda/codegen/syntax.h"

namespace burnish::cuda {

/// Adds what kernels/packed_weights.cuh needs, for a region anchored by a PackedMatMul.
void describe_packed_weights(const Region& region, ProblemWriter& problem);

}  // namespace burnish::cuda
