file(GLOB core_sources CONFIGURE_DEPENDS
  base/*.cpp layout/*.cpp catalog/*.cpp comm/*.cpp store/*.cpp store/hdf5/*.cpp store/folder/*.cpp store/local/*.cpp
  store/s3/*.cpp state/*.cpp engine/*.cpp partitions/*.cpp formats/*.cpp policy/*.cpp job/*.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(base/hash_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
else()
  list(FILTER core_sources EXCLUDE REGEX "avx2")
endif()

add_library(shardkeep-core SHARED ${core_sources})
add_library(shardkeep::core ALIAS shardkeep-core)
# The JSON and fmt headers take most of the time to compile, so each folder reads them once.
set_target_properties(shardkeep-core PROPERTIES EXPORT_NAME core UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS core_sources)
  if(NOT source MATCHES "/hash[^/]*$" AND source MATCHES "([^/]+)/[^/]+$")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
  endif()
endforeach()
target_compile_features(shardkeep-core PUBLIC cxx_std_20)
target_compile_options(shardkeep-core PRIVATE -fno-semantic-interposition)
target_include_directories(shardkeep-core
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE .)
target_include_directories(shardkeep-core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(shardkeep-core
  PUBLIC MPI::MPI_CXX nlohmann_json::nlohmann_json
  PRIVATE HDF5::HDF5 fmt::fmt spdlog::spdlog Threads::Threads)

target_sources(shardkeep-core PRIVATE plot/plot.cpp)
if(with_plots)
  target_sources(shardkeep-core PRIVATE plot/draw_plplot.cpp)
  set_source_files_properties(plot/draw_plplot.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${PLPLOT_INCLUDE_DIR}")
  target_link_libraries(shardkeep-core PRIVATE ${PLPLOT_LIBRARY})
else()
  target_sources(shardkeep-core PRIVATE plot/draw_none.cpp)
endif()

if(AWSSDK_FOUND)
  find_package(CURL REQUIRED)
  target_sources(shardkeep-core PRIVATE store/s3/sdk/bucket.cpp store/s3/sdk/connection.cpp)
  set_source_files_properties(store/s3/sdk/bucket.cpp store/s3/sdk/connection.cpp PROPERTIES UNITY_GROUP sdk)
  target_link_libraries(shardkeep-core PRIVATE aws-cpp-sdk-s3 CURL::libcurl)
else()
  target_sources(shardkeep-core PRIVATE store/s3/sdk/none.cpp)
endif()

if(Torch_FOUND)
  file(GLOB torch_sources CONFIGURE_DEPENDS torch/*.cpp)
  add_library(shardkeep-torch SHARED ${torch_sources})
  add_library(shardkeep::torch ALIAS shardkeep-torch)
  # LibTorch's headers take most of the time to compile, so they are read once.
  set_target_properties(shardkeep-torch PROPERTIES EXPORT_NAME torch UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(shardkeep-torch PRIVATE .)
  target_link_libraries(shardkeep-torch PUBLIC shardkeep::core torch PRIVATE fmt::fmt)
endif()

if(SHARDKEEP_PYTHON)
  add_subdirectory(python)
endif()
