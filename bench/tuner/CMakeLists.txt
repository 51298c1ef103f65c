add_executable(tuner_bench main.cpp)
target_link_libraries(tuner_bench PRIVATE samebit_ops CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_options(tuner_bench PRIVATE -O0)
set_target_properties(tuner_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
