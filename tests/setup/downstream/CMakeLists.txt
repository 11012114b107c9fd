# A user's project, built outside the checkout against an installed shardkeep.
cmake_minimum_required(VERSION 3.24)
project(downstream CXX)
find_package(shardkeep 0.1 REQUIRED COMPONENTS ${COMPONENTS})
add_executable(downstream main.cpp)
target_link_libraries(downstream PRIVATE shardkeep::core $<TARGET_NAME_IF_EXISTS:shardkeep::torch>)
