// Weights that are 2:4: each four terms of a sum, from its start, have at least two zeros.
#pragma once

#include "ir/builder.h"

namespace burnish {

/// Whether it is a product by one matrix, or a convolution without groups, and its weights are
/// certain to be 2:4.
bool has_sparse_weights(Value product, Builder& b);

}  // namespace burnish
