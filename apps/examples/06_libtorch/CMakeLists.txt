cmake_minimum_required(VERSION 3.24)
project(trainer CXX)

find_package(shardkeep REQUIRED COMPONENTS torch)
add_executable(trainer main.cpp)
target_link_libraries(trainer PRIVATE shardkeep::torch)
