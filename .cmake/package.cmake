include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/shardkeep)

install(DIRECTORY include/shardkeep TYPE INCLUDE)
install(TARGETS shardkeep-core EXPORT core)
install(EXPORT core NAMESPACE shardkeep:: DESTINATION ${package_dir})
if(TARGET shardkeep-torch)
  install(TARGETS shardkeep-torch EXPORT torch)
  install(EXPORT torch NAMESPACE shardkeep:: DESTINATION ${package_dir})
endif()

write_basic_package_version_file(shardkeep-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES .cmake/shardkeep-config.cmake ${PROJECT_BINARY_DIR}/shardkeep-config-version.cmake
  DESTINATION ${package_dir})
