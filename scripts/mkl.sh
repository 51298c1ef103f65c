#!/usr/bin/env bash
# Usage: mkl.sh BUILD
# Prints the path of libmkl_rt, a peer of the CPU's benchmark: the one in BUILD/torch, else that of Intel's wheel, which it
# installs below BUILD. Prints nothing where there is no MKL for the processor.
set -euo pipefail

[[ $(uname -m) == x86_64 ]] || exit 0
build=$(realpath -m "$1")

print_library_in() { find "$1/lib" -maxdepth 1 -name 'libmkl_rt.so.*' -print -quit 2>/dev/null | grep .; }

if print_library_in "$build/torch"; then exit 0; fi
venv=$build/mkl
if [[ ! -f $venv/installed ]]; then
  echo "Installing MKL in $venv" >&2
  "$(dirname "$0")/packages.sh" python >&2
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet mkl >&2
  touch "$venv/installed"
fi
print_library_in "$venv"
