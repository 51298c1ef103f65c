add_executable(cpu_weights_bench weights.cpp)
target_link_libraries(cpu_weights_bench PRIVATE samebit_cpu)
set_target_properties(cpu_weights_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

find_package(OpenBLAS QUIET)
if(NOT OpenBLAS_FOUND)
  message(STATUS "cpu_bench is left out: install libopenblas-dev")
  return()
endif()

add_executable(cpu_bench main.cpp)
target_include_directories(cpu_bench SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
target_link_libraries(cpu_bench PRIVATE samebit_cpu ${OpenBLAS_LIBRARIES})
set_target_properties(cpu_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
