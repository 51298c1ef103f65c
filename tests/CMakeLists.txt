samebit_require(GTest "libgtest-dev libgmock-dev" rapidcheck librapidcheck-dev)

# Makes the program NAME_test from the sources in the current folder; ARGN are its dependencies.
function(samebit_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main rapidcheck)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  # Test bodies are slow to optimise and gain nothing from it.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Tests find their files at tests/data, so a binary also runs on another machine's checkout.
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1;SAMEBIT_CACHE=${PROJECT_BINARY_DIR}/test-cache"
                                          FAIL_REGULAR_EXPRESSION "samebit: Vulkan validation:")
endfunction()

add_each_subdirectory(${CMAKE_CURRENT_SOURCE_DIR})
