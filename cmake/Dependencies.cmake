# Takes pairs of a CMake package and the Debian or Ubuntu packages that hold it. Finds each, or stops and names all
# that are missing, so that one `pip install` that fails is enough to learn them.
macro(samebit_require)
  set(pairs ${ARGN})
  set(missing "")
  set(to_install "")
  while(pairs)
    list(POP_FRONT pairs package debian_packages)
    find_package(${package} QUIET)
    if(NOT ${package}_FOUND)
      string(APPEND missing " ${package}")
      string(APPEND to_install " ${debian_packages}")
    endif()
  endwhile()
  if(missing)
    message(FATAL_ERROR "samebit needs the headers and libraries of:${missing}\n"
                        "On Debian or Ubuntu, run this as root, or `make setup` in a checkout:\n"
                        "  apt-get install${to_install}")
  endif()
endmacro()

find_package(Threads REQUIRED)
samebit_require(CLI11 libcli11-dev fmt libfmt-dev hwy libhwy-dev nlohmann_json nlohmann-json3-dev OpenSSL libssl-dev)
