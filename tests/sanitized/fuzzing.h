// What the libFuzzer targets share.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "burnish/error.h"
#include "burnish/log.h"

namespace burnish::fuzzing {

/// Each target defines this. It may throw an Error, as long as that does not blame burnish itself.
void read(std::string_view bytes);

}  // namespace burnish::fuzzing

// NOLINTNEXTLINE(misc-definitions-in-headers): each target is one file
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  burnish::set_log_sink([](burnish::Severity, std::string_view) {}, burnish::Severity::error);
  try {
    burnish::fuzzing::read({reinterpret_cast<const char*>(data), size});
  } catch (const burnish::Error& error) {
    if (error.remedy().starts_with("this is a bug")) {
      std::fprintf(stderr, "%s\n", error.what());
      std::abort();
    }
  }
  return 0;
}
