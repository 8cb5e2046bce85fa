cmake_minimum_required(VERSION 3.25)
project(burnish_example LANGUAGES CXX)

find_package(burnish REQUIRED)
add_executable(run_engine run_engine.cpp)
target_link_libraries(run_engine PRIVATE burnish::burnish)
