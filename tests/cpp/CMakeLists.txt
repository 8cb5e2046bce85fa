find_package(GTest REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(burnish_tests ${test_sources} cpu_regions.cpp rewrites.cpp)
target_link_libraries(burnish_tests PRIVATE burnish_core GTest::gtest_main)
# Test bodies gain nothing from optimisation, and compile twice as fast without it.
target_compile_options(burnish_tests PRIVATE -O0)
set_source_files_properties(api_test.cpp PROPERTIES
  COMPILE_DEFINITIONS BURNISH_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
add_test(NAME burnish_tests COMMAND burnish_tests)
