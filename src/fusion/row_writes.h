// A scatter that replaces consecutive rows, as a decoder's does in its cache, needs no kernel of
// its own. No two updates meet, so whatever computes them can store them where they belong.
#pragma once

#include "fusion/lowering.h"

namespace burnish {

/// If `scatter` is such a one, the axis of its updates that counts the rows.
std::optional<int64_t> axis_of_consecutive_rows(Value scatter);

/// The step that writes the updates into the row-major `buffer`, with their axes in `order`.
ComputeStep write_rows(Memory& memory, Value scatter, int64_t row_axis, const Axes& order,
                       int buffer);

}  // namespace burnish
