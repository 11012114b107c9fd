find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(shardkeep-python NB_SUPPRESS_WARNINGS STABLE_ABI ${sources})
target_link_libraries(shardkeep-python PRIVATE shardkeep-internal)
if(NOT SKBUILD)
  set_target_properties(nanobind-static PROPERTIES COMPILE_WARNING_AS_ERROR OFF EXPORT_COMPILE_COMMANDS OFF)
endif()

# The build folder has a package that can be imported, of links to the Python files.
set(package ${PROJECT_BINARY_DIR}/python/shardkeep)
set_target_properties(shardkeep-python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
file(GLOB_RECURSE old_links ${package}/*.py ${package}/*.pyi)
foreach(link IN LISTS old_links)
  if(NOT EXISTS ${link})
    file(REMOVE ${link})
  endif()
endforeach()
file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/shardkeep
  shardkeep/*.py shardkeep/*.pyi shardkeep/py.typed)
foreach(name IN LISTS names)
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/shardkeep/${name} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS shardkeep-python shardkeep-internal DESTINATION shardkeep COMPONENT python)
endif()
