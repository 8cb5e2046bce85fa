// Whether a caller's tensor is one that an engine's input takes.
#pragma once

#include "burnish/burnish.h"

namespace burnish {

bool lies_within(const Dims& shape, const ShapeRange& range);

/// Throws an Error if `shape` lies outside the input's profile.
void check_shape(const TensorInfo& input, const Dims& shape);

/// Also looks at the type and the address.
void check_input(const TensorInfo& info, const TensorView& tensor);

}  // namespace burnish
