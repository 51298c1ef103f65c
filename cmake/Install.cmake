if(SKBUILD)
  # A wheel holds the module and the program. Both lie in the package's folder, from where they find NVIDIA's wheels.
  install(TARGETS samebit_python samebit_cli DESTINATION samebit)
  install(FILES src/python/_samebit_command.py DESTINATION .)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The one library that users link. It exports the public API alone, so they need none of our dependencies to build.
add_library(samebit SHARED $<TARGET_OBJECTS:samebit_base> $<TARGET_OBJECTS:samebit_contract> $<TARGET_OBJECTS:samebit_ops>)
add_library(samebit::samebit ALIAS samebit)
target_link_libraries(samebit PRIVATE samebit_ops)
target_compile_features(samebit PUBLIC cxx_std_20)
target_include_directories(samebit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
# Worker threads and device contexts last as long as the process, so the library must never be unloaded.
target_link_options(samebit PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(samebit PROPERTIES LINK_DEPENDS ${exports} VERSION ${PROJECT_VERSION}
                                         SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/samebit)
install(TARGETS samebit EXPORT samebit)
install(TARGETS samebit_cli)
install(DIRECTORY include/samebit TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT samebit NAMESPACE samebit:: FILE samebitConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/samebitConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/samebitConfigVersion.cmake DESTINATION ${package_folder})
