#!/usr/bin/env bash
# Usage: torch.sh BUILD
# Installs PyTorch and requirements-torch.txt in BUILD/torch. With micromamba that is Python 3.12 and conda-forge's build
# for the CPU. Without, it is python3 and pip's build, which brings gigabytes of CUDA libraries along.
set -euo pipefail

torch=2.13 # Pinned, because mypy reads its types.
scripts=$(dirname "$0")
prefix=$(realpath -m "$1")/torch

has() { "$prefix/bin/python" -c "import sys, importlib.metadata as m; sys.exit(not ($1))" 2>/dev/null; }
wanted="m.version('torch').startswith('$torch.')"
if command -v micromamba >/dev/null; then wanted+=" and sys.version_info[:2] == (3, 12)"; fi

if ! has "$wanted"; then
  echo "Installing PyTorch in $prefix" >&2
  rm -rf "$prefix"
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
      python=3.12 "pytorch-cpu=$torch" pip >&2 || { echo "micromamba could not install pytorch-cpu" >&2 && exit 1; }
  else
    "$scripts/packages.sh" python
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install --quiet "torch==$torch.*" >&2
  fi
fi
PIP_ROOT_USER_ACTION=ignore "$prefix/bin/python" -m pip install --quiet --requirement "$scripts/../requirements-torch.txt" >&2
