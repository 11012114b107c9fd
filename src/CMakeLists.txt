file(GLOB core_sources CONFIGURE_DEPENDS
  base/*.cpp layout/*.cpp device/*.cpp catalog/*.cpp catalog/lock/*.cpp comm/*.cpp store/*.cpp store/hdf5/*.cpp store/folder/*.cpp store/local/*.cpp
  store/s3/*.cpp state/*.cpp engine/*.cpp partitions/*.cpp formats/*.cpp policy/*.cpp job/*.cpp api/*.cpp c/*.cpp doctor/*.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(base/hash_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
else()
  list(FILTER core_sources EXCLUDE REGEX "avx2")
endif()

add_library(shardkeep-objects OBJECT ${core_sources})
# The JSON and fmt headers take most of the time to compile, so each folder reads them once.
set_target_properties(shardkeep-objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS core_sources)
  if(NOT source MATCHES "/(hash|settings)[^/]*$" AND source MATCHES "([^/]+)/[^/]+$")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
  endif()
endforeach()
target_compile_options(shardkeep-objects PRIVATE -fno-semantic-interposition)
target_include_directories(shardkeep-objects PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(shardkeep-objects SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${TOMLPLUSPLUS_INCLUDE_DIR})
target_link_libraries(shardkeep-objects
  PRIVATE MPI::MPI_CXX nlohmann_json::nlohmann_json HDF5::HDF5 fmt::fmt spdlog::spdlog Threads::Threads ${CMAKE_DL_LIBS})

target_sources(shardkeep-objects PRIVATE plot/curves.cpp plot/plot.cpp)
if(with_plots)
  target_sources(shardkeep-objects PRIVATE plot/draw_plplot.cpp plot/page.cpp)
  set_source_files_properties(plot/draw_plplot.cpp plot/page.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${PLPLOT_INCLUDE_DIR}")
  target_link_libraries(shardkeep-objects PRIVATE ${PLPLOT_LIBRARY})
else()
  target_sources(shardkeep-objects PRIVATE plot/draw_none.cpp)
endif()

if(AWSSDK_FOUND)
  find_package(CURL REQUIRED)
  set(sdk_sources bucket.cpp client.cpp connection.cpp credentials.cpp)
  list(TRANSFORM sdk_sources PREPEND store/s3/sdk/)
  target_sources(shardkeep-objects PRIVATE ${sdk_sources})
  set_source_files_properties(${sdk_sources} PROPERTIES UNITY_GROUP sdk)
  target_link_libraries(shardkeep-objects PRIVATE aws-cpp-sdk-s3 CURL::libcurl)
else()
  target_sources(shardkeep-objects PRIVATE store/s3/sdk/none.cpp)
endif()

# The same code makes two libraries. The second exports everything, for the tests and for the
# Python package, which has a copy of its own.
add_library(shardkeep-core SHARED)
add_library(shardkeep-internal SHARED EXCLUDE_FROM_ALL)
foreach(library shardkeep-core shardkeep-internal)
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_include_directories(${library}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PUBLIC MPI::MPI_CXX nlohmann_json::nlohmann_json PRIVATE shardkeep-objects)
endforeach()
target_include_directories(shardkeep-internal INTERFACE .)

# Makes shardkeep-NAME the library shardkeep::NAME, which exports only what `symbols` lists.
function(publish name symbols)
  cmake_path(ABSOLUTE_PATH symbols)
  add_library(shardkeep::${name} ALIAS shardkeep-${name})
  set_target_properties(shardkeep-${name} PROPERTIES
    EXPORT_NAME ${name} SOVERSION ${abi_version} LINK_DEPENDS ${symbols})
  target_link_options(shardkeep-${name} PRIVATE LINKER:--version-script=${symbols})
endfunction()

publish(core exports.map)

if(Torch_FOUND)
  file(GLOB torch_sources CONFIGURE_DEPENDS torch/*.cpp)
  # The core does not export these helpers. They keep no state, so a second copy does no harm.
  set(helpers base/error.cpp base/json.cpp base/secrets.cpp base/text.cpp layout/region.cpp)
  add_library(shardkeep-torch SHARED ${torch_sources} ${helpers})
  publish(torch torch/exports.map)
  # LibTorch's headers take most of the time to compile, so they are read once.
  set_target_properties(shardkeep-torch PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(shardkeep-torch PRIVATE .)
  target_link_libraries(shardkeep-torch PUBLIC shardkeep::core torch PRIVATE fmt::fmt)
  target_link_options(shardkeep-torch PRIVATE LINKER:--no-undefined)
endif()

if(SHARDKEEP_PYTHON)
  add_subdirectory(python)
endif()
