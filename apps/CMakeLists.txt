# Builds the program `name` from every source in `folder`.
function(add_program target name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${target} ${sources})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(${target} PRIVATE CLI11::CLI11 fmt::fmt ${ARGN})
  install(TARGETS ${target})
endfunction()

# The Python package has one library for both its module and its command.
add_program(shardkeep-cli shardkeep cli $<IF:$<BOOL:${SKBUILD}>,shardkeep-internal,shardkeep::core>)
# The core does not export these helpers, with which both word their messages.
target_sources(shardkeep-cli PRIVATE ../src/base/secrets.cpp ../src/base/suggestion.cpp ../src/base/text.cpp)
target_include_directories(shardkeep-cli PRIVATE ../src)
target_compile_definitions(shardkeep-cli PRIVATE SHARDKEEP_VERSION="${PROJECT_VERSION}")

# The core does the command's work, and CLI11's templates take a minute to optimise.
target_compile_options(shardkeep-cli PRIVATE -O1)

if(SKBUILD)
  install(TARGETS shardkeep-cli DESTINATION shardkeep COMPONENT python)
endif()

# The CLI11 and JSON headers take most of the time to compile, so each program reads them once.
set_target_properties(shardkeep-cli PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(TARGET Arrow::arrow_shared)
  add_program(shardkeep-embed shardkeep-embed embed shardkeep::core Arrow::arrow_shared HDF5::HDF5)
  set_target_properties(shardkeep-embed PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

if(SHARDKEEP_TESTS)
  add_executable(shardkeep-bench EXCLUDE_FROM_ALL bench/ours/main.cpp)
  target_compile_options(shardkeep-bench PRIVATE -O3)
  target_link_libraries(shardkeep-bench PRIVATE shardkeep-internal fmt::fmt)
  foreach(name planner counts)
    add_executable(shardkeep-bench-${name} EXCLUDE_FROM_ALL bench/${name}/main.cpp)
    target_link_libraries(shardkeep-bench-${name} PRIVATE shardkeep-internal fmt::fmt)
  endforeach()
endif()

if(TARGET shardkeep::torch)
  add_program(shardkeep-train shardkeep-train train shardkeep::torch)

  # The built-in text must never change, or runs that train on it could not resume.
  file(READ train/default_text.txt default_text)
  file(CONFIGURE OUTPUT default_text.inc CONTENT "R\"manual(@default_text@)manual\"\n" @ONLY)
  set_source_files_properties(train/text.cpp PROPERTIES
    INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR} COMPILE_OPTIONS -Wno-overlength-strings)
endif()
