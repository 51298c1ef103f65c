if(SKBUILD)
  # It follows the wheel's tag. scikit-build-core brings a FindPython that knows it, whatever CMake's version.
  set(stable_abi ${SKBUILD_SABI_COMPONENT})
elseif(CMAKE_VERSION VERSION_GREATER_EQUAL 3.26)
  set(stable_abi OPTIONAL_COMPONENTS Development.SABIModule)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${stable_abi})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "samebit's Python module needs nanobind: run `${Python_EXECUTABLE} -m pip install nanobind`")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(samebit_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(samebit_python PRIVATE samebit_commands)
# Another library in the process may hold its own glslang. Worker threads outlive the interpreter.
target_link_options(samebit_python PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set_target_properties(samebit_python PROPERTIES OUTPUT_NAME _native)
if(NOT SKBUILD)
  set_target_properties(samebit_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/samebit)
endif()
