#define FMT_HEADER_ONLY
#include "support/format.h"

#include <fmt/format.h>

namespace burnish {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string format_dims(std::span<const int64_t> dims) {
  return dims.empty() ? "scalar" : join(dims, "x");
}

}  // namespace burnish
