// Exporters work out sizes in floats, as in floor(height * 0.5). Where no step of that can round,
// the result is a size again.
#pragma once

#include "ir/builder.h"

namespace burnish {

/// The elements of a small float tensor of fixed shape, truncated, if they are exactly sizes.
std::optional<Shape> truncated_sizes(Builder& b, Value value);

}  // namespace burnish
