find_package(CUDAToolkit QUIET)
if(NOT TARGET CUDA::cublas)
  message(STATUS "gpu_bench is left out: it needs the CUDA toolkit's cuBLAS")
  return()
endif()

add_executable(gpu_bench arena.cpp cells.cpp contest.cpp main.cpp report.cpp vendor.cpp)
target_link_libraries(gpu_bench PRIVATE samebit_ops CUDA::cublas CUDA::cublasLt CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(gpu_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
