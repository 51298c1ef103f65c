#!/usr/bin/env bash
# Usage: configure.sh BUILD [CMAKE_FLAG...]
# A new build folder gets Ninja if it is installed. Any that has no launcher gets ccache, which builds of the wheel share.
set -euo pipefail

build=$1
shift
if [[ ! -f $build/CMakeCache.txt ]] && command -v ninja >/dev/null; then set -- -G Ninja "$@"; fi
if ! grep --quiet --no-messages '^CMAKE_CXX_COMPILER_LAUNCHER:' "$build/CMakeCache.txt" && command -v ccache >/dev/null; then
  set -- -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "$@"
fi
cmake -S . -B "$build" --log-level=NOTICE "$@"
