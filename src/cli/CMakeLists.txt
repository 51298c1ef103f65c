samebit_layer(commands samebit_replay nlohmann_json::nlohmann_json CLI11::CLI11)

add_executable(samebit_cli main.cpp)
target_link_libraries(samebit_cli PRIVATE samebit_commands)
set_target_properties(samebit_cli PROPERTIES OUTPUT_NAME samebit RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# It holds CLI11, which takes longer to optimise than any other file and runs once.
target_compile_options(samebit_cli PRIVATE -O0)
