# This folder also builds on its own, against an installed samebit.
cmake_minimum_required(VERSION 3.24)
project(samebit_examples LANGUAGES CXX)

if(NOT TARGET samebit::samebit)
  find_package(samebit 0.1 REQUIRED)
endif()

foreach(example conv_layer linear_layer own_kernel own_schedule paged_decode record_run)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE samebit::samebit)
endforeach()
