include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/shardkeep)

set(fortran_dir ${CMAKE_INSTALL_DATADIR}/shardkeep/fortran)
set(slurm_dir ${CMAKE_INSTALL_DATADIR}/shardkeep/slurm)
# The installed files find each other by relative paths, so an installation can be moved.
file(RELATIVE_PATH fortran_from_package /${package_dir} /${fortran_dir})
file(RELATIVE_PATH prefix_from_pkgconfig /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
string(REGEX REPLACE "/$" "" prefix_from_pkgconfig ${prefix_from_pkgconfig})

configure_file(.cmake/built_with.hpp.in package/built_with.hpp @ONLY)
install(DIRECTORY include/shardkeep TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/package/built_with.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardkeep)
install(DIRECTORY src/fortran/ DESTINATION ${fortran_dir})
install(DIRECTORY slurm/ DESTINATION ${slurm_dir} USE_SOURCE_PERMISSIONS)
install(TARGETS shardkeep-core EXPORT core)
install(EXPORT core NAMESPACE shardkeep:: DESTINATION ${package_dir})
if(TARGET shardkeep-torch)
  install(TARGETS shardkeep-torch EXPORT torch)
  install(EXPORT torch NAMESPACE shardkeep:: DESTINATION ${package_dir})
endif()

write_basic_package_version_file(shardkeep-config-version.cmake COMPATIBILITY SameMinorVersion)
configure_file(.cmake/shardkeep-config.cmake.in package/shardkeep-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/shardkeep-config.cmake ${PROJECT_BINARY_DIR}/shardkeep-config-version.cmake
  DESTINATION ${package_dir})

function(install_pkgconfig pc_name pc_description pc_requires pc_flags)
  configure_file(.cmake/shardkeep.pc.in package/${pc_name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${pc_name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
install_pkgconfig(shardkeep "Checkpoints for MPI programs in C and Fortran" "" "")
install_pkgconfig(shardkeep-cxx "Checkpoints for MPI programs in C++20"
  "nlohmann_json = ${nlohmann_json_VERSION}" -DOMPI_SKIP_MPICXX)
