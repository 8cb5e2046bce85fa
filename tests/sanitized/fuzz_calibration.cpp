// The reader of calibration caches.
#include <cmath>

#include "burnish/calibration.h"
#include "fuzzing.h"

void burnish::fuzzing::read(std::string_view bytes) {
  for (const auto& [tensor, scale] : parse_calibration_cache(bytes)) {
    if (!std::isfinite(scale) || scale < 0) std::abort();
  }
}
