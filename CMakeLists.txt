cmake_minimum_required(VERSION 3.24)
project(samebit VERSION 0.1.0 LANGUAGES CXX)

option(SAMEBIT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SAMEBIT_BUILD_BENCH "Build the benchmarks whose peers are installed" OFF)
option(SAMEBIT_VULKAN "Build the Vulkan back end, if its dependencies are installed" ON)
option(SAMEBIT_PYTHON "Build the Python module; needs nanobind" OFF)
option(SAMEBIT_FUZZ "Build with libFuzzer and sanitizers; needs clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Vulkan.cmake)
include(cmake/Layers.cmake)

if(SAMEBIT_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# A layer may use only those before it.
foreach(layer base contract target compiler schedules device backends/cpu backends/sim backends/cuda
              backends/vulkan tune io ops replay cli)
  add_subdirectory(src/${layer})
endforeach()
if(SAMEBIT_PYTHON)
  add_subdirectory(src/python)
endif()
include(cmake/Install.cmake)

if(SAMEBIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()

if(SAMEBIT_BUILD_BENCH)
  add_each_subdirectory(${PROJECT_SOURCE_DIR}/bench)
endif()
