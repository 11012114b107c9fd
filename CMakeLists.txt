cmake_minimum_required(VERSION 3.24)
project(shardkeep VERSION 0.1.0 LANGUAGES C CXX)
# The SOVERSION. It rises with each release that changes a public struct or function, a new option too.
set(abi_version 2)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O2" CACHE STRING "Flags for release builds" FORCE)
endif()

set(SHARDKEEP_TORCH AUTO CACHE STRING "Build the LibTorch adapters and trainers: ON, OFF or AUTO")
set(SHARDKEEP_PLOTS AUTO CACHE STRING "Draw metric plots with PLplot: ON, OFF or AUTO")
set(SHARDKEEP_S3 AUTO CACHE STRING "Use buckets, through the AWS SDK: ON, OFF or AUTO")
option(SHARDKEEP_PYTHON "Build the Python package in the build folder; pip installs it" OFF)
option(SHARDKEEP_TESTS "Build the tests" OFF)
option(SHARDKEEP_FUZZ "With the tests, link the fuzz targets; it needs Clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options(-Wall -Wextra -Wpedantic)

include(GNUInstallDirs)
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

include(.cmake/dependencies.cmake)
add_subdirectory(src)
add_subdirectory(apps)
include(.cmake/package.cmake)

if(SHARDKEEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
