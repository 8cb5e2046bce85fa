cmake_minimum_required(VERSION 3.25)
project(burnish_example LANGUAGES CXX)

find_package(burnish REQUIRED)
foreach(example generate_tokens run_engine)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE burnish::burnish)
endforeach()
