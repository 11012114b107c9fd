cmake_minimum_required(VERSION 3.24)
project(heat CXX)

find_package(shardkeep 0.1 REQUIRED)
add_executable(heat main.cpp)
target_link_libraries(heat PRIVATE shardkeep::core)
