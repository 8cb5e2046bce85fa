// What several passes ask about a decoder's cache.
#pragma once

#include "ir/builder.h"

namespace burnish {

/// A cache may be given another type than the model's.
inline Value before_cast(Value value) {
  return value.as<Cast>() != nullptr ? value.operand(0) : value;
}

/// The Scatter into an input of the graph that `value` is a view of, perhaps in another type.
std::optional<Value> cache_behind(Value value);

}  // namespace burnish
