#pragma once

#include <string_view>

#include "burnish/error.h"
#include "support/format.h"

namespace burnish {

/// Throws an Error that asks for a bug report.
[[noreturn]] void internal_error(std::string_view what, const char* file = __builtin_FILE(),
                                 int line = __builtin_LINE());

/// For our own invariants. Faults in what the user gave us are Errors with a remedy.
inline void ensure(bool condition, std::string_view what, const char* file = __builtin_FILE(),
                   int line = __builtin_LINE()) {
  if (!condition) internal_error(what, file, line);
}

}  // namespace burnish
