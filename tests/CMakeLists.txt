find_package(Catch2 3 REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

# Tests spend their time in the library, so they are built for a short build.
add_compile_options(-O0)

add_library(test-support STATIC support/sample.cpp)
target_include_directories(test-support PUBLIC .)
target_link_libraries(test-support PUBLIC shardkeep-internal fmt::fmt)

add_library(test-mpi-main OBJECT support/mpi_main.cpp support/claim.cpp)
target_link_libraries(test-mpi-main PUBLIC test-support Catch2::Catch2 ${CMAKE_DL_LIBS})

function(add_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${name} PRIVATE ${arg_LINK})
endfunction()

# Runs the cases of `program` that `filter` selects, once at each rank count.
function(add_mpi_test name program filter)
  foreach(ranks IN LISTS ARGN)
    add_test(NAME ${name}-${ranks}-ranks
      COMMAND ${MPIEXEC_EXECUTABLE} --bind-to none ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:${program}> ${filter})
    set_tests_properties(${name}-${ranks}-ranks PROPERTIES TIMEOUT 600)
  endforeach()
endfunction()

function(add_python_test name)
  add_test(NAME ${name}
    COMMAND ${Python3_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    TIMEOUT 900 ENVIRONMENT "SHARDKEEP_BUILD=${PROJECT_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1;PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endfunction()

function(add_soak name module rounds)
  add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -B -m system.soak.${module} --rounds ${rounds}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 ENVIRONMENT SHARDKEEP_BUILD=${PROJECT_BINARY_DIR})
endfunction()

add_test_program(unit-tests SOURCES base/*.cpp layout/*.cpp device/*.cpp catalog/*.cpp policy/*.cpp plot/*.cpp store/local/*.cpp store/s3/*.cpp
  LINK test-support Catch2::Catch2WithMain)
add_test(NAME unit COMMAND unit-tests)

add_test_program(core-tests SOURCES comm/*.cpp store/*.cpp state/*.cpp engine/*.cpp job/*.cpp api/*.cpp
  LINK test-mpi-main)
set_target_properties(core-tests PROPERTIES ENABLE_EXPORTS ON)
add_mpi_test(core core-tests "~[large]~[.]" 1 2 3 4)
add_mpi_test(consensus core-tests "[consensus],[comm]" 7)
add_mpi_test(sixteen core-tests "[sixteen],[comm]" 16)
add_mpi_test(romio core-tests "[stores]" 3)
# These open files with HDF5, which would turn the background saves of core-tests to the direct writer.
add_test_program(hdf5-tests SOURCES store/hdf5/*.cpp LINK test-mpi-main HDF5::HDF5)
set_target_properties(hdf5-tests PROPERTIES ENABLE_EXPORTS ON)
add_mpi_test(hdf5 hdf5-tests "" 1 2 3)
add_mpi_test(hdf5-romio hdf5-tests "" 3)
set_tests_properties(romio-3-ranks hdf5-romio-3-ranks PROPERTIES ENVIRONMENT OMPI_MCA_io=^ompio)
add_mpi_test(one-thread core-tests "[one-thread]" 2)
set_tests_properties(one-thread-2-ranks PROPERTIES ENVIRONMENT TEST_THREAD_SINGLE=1)
add_mpi_test(large core-tests "[large]" 2)

add_test_program(partition-tests SOURCES partitions/*.cpp LINK test-mpi-main)
set_target_properties(partition-tests PROPERTIES ENABLE_EXPORTS ON)
add_mpi_test(partitions partition-tests "" 1 2 3 4)
add_python_test(embed apps/test_embed.py)

add_test_program(write-sample SOURCES apps/write_sample.cpp LINK test-support)
add_python_test(format apps/test_format.py apps/test_docs.py apps/test_fixtures.py)
add_python_test(cli apps/test_cli.py apps/test_show.py apps/test_plot.py apps/test_guidance.py)
add_python_test(setup setup)
# Their tests build the examples against an installed package. They are listed here for the linter.
add_library(example-sources OBJECT EXCLUDE_FROM_ALL ../apps/examples/07_simulation/main.cpp
  ../apps/examples/09_particles/main.c setup/calls.c)
target_link_libraries(example-sources PRIVATE shardkeep::core)

add_library(inject MODULE system/faults/inject.cpp)
set_target_properties(inject PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(inject PRIVATE ${CMAKE_DL_LIBS})
add_test_program(scripted-job SOURCES system/faults/scripted_job.cpp LINK test-support)
add_test_program(branching-job SOURCES system/faults/branching_job.cpp LINK test-support)
add_soak(soak-local local_saves 20)
foreach(name storage power_loss jobs files network shared local)
  add_python_test(faults-${name} system/faults/test_${name}.py)
endforeach()
add_python_test(faults-table system/faults/test_every_call.py -k "ompio or mpich")
# `./run test table` has all rows for these two as well.
add_python_test(faults-table-others system/faults/test_every_call.py -k "direct_io and not ompio and not mpich")

if(SHARDKEEP_PYTHON)
  add_python_test(python-api python/test_api.py python/test_saves.py python/test_costs.py)
  add_python_test(python-jobs python/test_jobs.py)
  add_python_test(python-matrix python/matrix -k few)
  add_python_test(python-processes python/launch/test_processes.py)
  add_python_test(python-groups python/launch/test_groups.py python/launch/test_interrupts.py)
  add_python_test(python-own_io python/launch/test_own_io.py)
  add_python_test(python-formats python/convert/test_formats.py)
  add_python_test(python-dcp python/dcp)
  add_python_test(python-lightning python/lightning)
  add_python_test(python-others python/convert python/test_manual.py --ignore python/convert/test_formats.py)
  add_python_test(python-device python/device)
  # These are quick, and share one import of PyTorch.
  set(quick reading sampler local_saves retention folders secrets settings stats pytorch_release)
  list(TRANSFORM quick REPLACE ".+" "python/test_\\0.py")
  add_python_test(python-state python/tree python/torch python/state ${quick})
endif()

if(SHARDKEEP_FUZZ)
  add_executable(fuzz-parsers system/fuzz/parsers.cpp system/fuzz/formats.cpp system/fuzz/slot.cpp)
  target_compile_options(fuzz-parsers PRIVATE -O2)
  target_link_options(fuzz-parsers PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzz-parsers OBJECT EXCLUDE_FROM_ALL system/fuzz/parsers.cpp system/fuzz/formats.cpp system/fuzz/slot.cpp)
endif()
target_link_libraries(fuzz-parsers PRIVATE test-support)
add_executable(slot-seeds EXCLUDE_FROM_ALL system/fuzz/slot_seeds.cpp)
target_link_libraries(slot-seeds PRIVATE test-support)
add_dependencies(fuzz-parsers slot-seeds)

if(TARGET shardkeep::torch)
  add_test_program(torch-tests SOURCES torch/*.cpp LINK test-mpi-main shardkeep::torch)
  target_sources(example-sources PRIVATE ../apps/examples/06_libtorch/main.cpp)
  target_link_libraries(example-sources PRIVATE shardkeep::torch)
  add_mpi_test(torch torch-tests "~[.]" 1 2 3 4)
  add_mpi_test(first-half torch-tests "[first-half]" 2)
  add_mpi_test(second-half torch-tests "[second-half]" 2)
  set_tests_properties(first-half-2-ranks PROPERTIES FIXTURES_SETUP halves)
  set_tests_properties(second-half-2-ranks PROPERTIES FIXTURES_REQUIRED halves)
  add_mpi_test(optimizers torch-tests "[five]" 5)
  add_library(simgpu SHARED support/simgpu/simgpu.cpp)
  target_compile_options(simgpu PRIVATE -O1 -Wno-pedantic) # LibTorch registers by __COUNTER__.
  target_link_libraries(simgpu PRIVATE torch)
  # It loads the simulator only where LibTorch has no accelerator of its own.
  add_test_program(device-tests SOURCES torch/device/*.cpp LINK test-mpi-main shardkeep::torch)
  target_compile_definitions(device-tests PRIVATE SIMULATOR="$<TARGET_FILE:simgpu>")
  add_dependencies(device-tests simgpu)
  add_mpi_test(device device-tests "" 1 2)
  add_mpi_test(mesh torch-tests "[eight]" 8)
  add_python_test(train apps/test_train.py)
  if(AWSSDK_FOUND)
    foreach(name mirror faults commands dialects keeping claims survival readers)
      add_python_test(s3-${name} store/s3/test_${name}.py)
    endforeach()
  endif()
  add_soak(soak trainer 5)
endif()

# These are for `./run test long`. They start in this order, so that no slow one comes last.
set(cost 1000)
foreach(name faults-table python-formats python-jobs python-matrix large-2-ranks faults-jobs python-dcp s3-faults
    faults-power_loss core-4-ranks faults-local setup python-lightning faults-table-others python-processes
    s3-dialects core-1-ranks s3-commands s3-claims s3-keeping s3-survival)
  math(EXPR cost "${cost} - 1")
  if(TEST ${name})
    set_tests_properties(${name} PROPERTIES LABELS long COST ${cost})
  endif()
endforeach()
