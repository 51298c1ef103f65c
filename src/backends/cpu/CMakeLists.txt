samebit_layer(cpu samebit_device samebit_contract hwy::hwy)

# A stored winner is qualified again once the code that it runs has changed.
file(GLOB_RECURSE files CONFIGURE_DEPENDS *.cpp *.hpp *.inc)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
set(hash "")
foreach(file ${files})
  file(SHA256 ${file} file_hash)
  string(SHA256 hash "${hash}${file_hash}")
endforeach()
set_source_files_properties(cpu_backend.cpp PROPERTIES COMPILE_DEFINITIONS SAMEBIT_CPU_SOURCE_HASH="${hash}")
