cmake_minimum_required(VERSION 3.24)
project(particles C)

find_package(shardkeep 0.1 REQUIRED)
add_executable(particles main.c)
set_target_properties(particles PROPERTIES C_STANDARD 99)
target_link_libraries(particles PRIVATE shardkeep::c)
