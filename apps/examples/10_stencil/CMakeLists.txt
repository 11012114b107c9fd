cmake_minimum_required(VERSION 3.24)
project(stencil Fortran)

find_package(shardkeep 0.1 REQUIRED)
add_executable(stencil main.f90)
target_link_libraries(stencil PRIVATE shardkeep::fortran)
