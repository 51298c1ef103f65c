# Inputs and golden hashes, shared with the CPU back end's tests.
add_library(contract_cases STATIC cases/inputs.cpp cases/attention_inputs.cpp cases/conv_inputs.cpp cases/golden.cpp
            cases/h100.cpp)
target_include_directories(contract_cases PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(contract_cases PUBLIC samebit_contract samebit_io)

add_executable(print_contract_hashes cases/print_hashes.cpp)
target_link_libraries(print_contract_hashes PRIVATE contract_cases)

samebit_test(contract contract_cases)

# What compilers_test.cpp needs to build the contracts as this project would, but with other compilers and flags.
find_program(SAMEBIT_CLANG clang++)
find_program(SAMEBIT_GCC g++)
set(folders "$<TARGET_PROPERTY:contract_test,INCLUDE_DIRECTORIES>;$<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>")
set(options "$<JOIN:$<TARGET_PROPERTY:samebit_options,INTERFACE_COMPILE_OPTIONS>, > -I'$<JOIN:${folders},' -I'>'")
set(libraries "'$<TARGET_FILE:fmt::fmt>' '$<TARGET_FILE:OpenSSL::Crypto>' '$<TARGET_FILE:hwy::hwy>'")
file(GENERATE OUTPUT toolchains.hpp CONTENT "#pragma once
inline constexpr const char* clang_path = R\"(${SAMEBIT_CLANG})\";
inline constexpr const char* gcc_path = R\"(${SAMEBIT_GCC})\";
inline constexpr const char* project_options = R\"(${options})\";
inline constexpr const char* project_libraries = R\"(${libraries})\";
")
target_include_directories(contract_test PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
