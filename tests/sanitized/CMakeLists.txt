# These programs link in the `asan` and `tsan` presets. Other builds only show them to the linter.
foreach(program eight_threads fuzz_calibration fuzz_engine fuzz_flags fuzz_model)
  add_executable(${program} EXCLUDE_FROM_ALL ${program}.cpp)
  target_link_libraries(${program} PRIVATE burnish_core)
  if(program MATCHES ^fuzz_)
    target_link_options(${program} PRIVATE -fsanitize=fuzzer -static-libsan)
  endif()
endforeach()

if(BURNISH_SANITIZED)
  foreach(part console flags options values)
    target_sources(fuzz_flags PRIVATE ${PROJECT_SOURCE_DIR}/src/cli/${part}.cpp)
  endforeach()

  # Optimising doubles the time to compile, and pays only in the readers and the CPU's kernels.
  file(GLOB_RECURSE plain_sources ${PROJECT_SOURCE_DIR}/src/*.cpp)
  list(FILTER plain_sources INCLUDE REGEX "/src/(cli|cuda|passes|plan)/")
  set_property(SOURCE ${plain_sources} DIRECTORY ${PROJECT_SOURCE_DIR}
    APPEND PROPERTY COMPILE_OPTIONS -O0 -Xclang=-fno-validate-pch)

  # Parsing these for each file would be a third of the build.
  set(headers <algorithm> <array> <cmath> <functional> <map> <memory> <numeric> <optional> <set>
    <span> <string> <unordered_map> <unordered_set> <variant> <vector> <fmt/core.h>)
  target_precompile_headers(burnish_core PRIVATE ${headers})
  target_precompile_headers(burnish_tool PRIVATE ${headers})
  target_precompile_headers(burnish_tests PRIVATE ${headers} <gtest/gtest.h>)
endif()
