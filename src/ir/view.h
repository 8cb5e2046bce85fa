// The index maps of the view primitives.
#pragma once

#include "ir/graph.h"

namespace burnish {

using Index = std::vector<Size>;

/// The index into a view's operand, of shape `from`, that `index` of its result reads.
Index operand_index(const Op& view, const Shape& from, const Index& index);

/// The index into the result of a Reshape or Transpose at which `index` of its operand lands.
Index result_index(const Op& view, const Shape& from, const Index& index);

}  // namespace burnish
