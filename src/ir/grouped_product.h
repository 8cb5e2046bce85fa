// Products in which each row chooses its matrix, as a token does its expert.
#pragma once

#include "ir/formula.h"

namespace burnish {

/// At most how many matrices `grouped_product` gathers, for each that there is to choose from.
constexpr int64_t kTilesPerGroup = 2;

/// Row r of the result is row `sources[r]` of x, times `matrices[groups[r]]`. x is [M, K], the
/// matrices are [G, K, N], and the two lists are i64. A group out of range fails the run.
Expr grouped_product(const Expr& x, const Expr& sources, const Expr& matrices, const Expr& groups);

}  // namespace burnish
