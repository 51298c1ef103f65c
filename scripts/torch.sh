#!/usr/bin/env bash
# Usage: torch.sh BUILD
# Installs PyTorch and the tests' other packages in BUILD/torch. With micromamba that is conda-forge's build for the CPU.
# Without, it is pip's, which brings gigabytes of CUDA libraries along.
set -euo pipefail

scripts=$(dirname "$0")
prefix=$(realpath -m "$1")/torch
echo "Installing PyTorch in $prefix" >&2
rm -rf "$prefix"
if command -v micromamba >/dev/null; then
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge 'pytorch-cpu>=2.5' pip >&2 ||
    { echo "micromamba could not install pytorch-cpu" >&2 && exit 1; }
else
  "$scripts/packages.sh" python
  python3 -m venv "$prefix"
  "$prefix/bin/pip" install --quiet 'torch>=2.5' >&2
fi
PIP_ROOT_USER_ACTION=ignore "$prefix/bin/python" -m pip install --quiet --requirement "$scripts/../requirements-dev.txt" >&2
