// Variants under measurement: the digits of BURNISH_EXPERIMENT.
#pragma once

#include <cstdlib>
#include <cstring>

namespace burnish::debug {

inline int experiment(size_t digit) {
  const char* digits = std::getenv("BURNISH_EXPERIMENT");
  return digits != nullptr && digit < std::strlen(digits) ? digits[digit] - '0' : 0;
}

}  // namespace burnish::debug
