# Each NAME.py loads libpeer_NAME.so beside PyTorch.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_library(peer_${name} MODULE ${source})
  target_link_libraries(peer_${name} PRIVATE samebit_ops)
endforeach()
