#!/usr/bin/env bash
# Usage: wheel.sh BUILD PYTHON FOLDER
# Leaves in FOLDER an sdist, and a wheel for PYTHON that is built from it and holds the shared libraries that it needs.
set -euo pipefail

tools=$(realpath "$1")/venv/bin
work=$(realpath "$(mktemp --directory)")
trap 'rm -rf "$work"' EXIT

"$tools/pyproject-build" --quiet --sdist --outdir "$work" .
# pip unpacks below TMPDIR. With the same compiler and relative paths as `make`, ccache has the library's objects already.
export TMPDIR=$work CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build CXX=${CXX:-c++}
if command -v ccache >/dev/null; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi
"$tools/pip" --python "$(command -v "$2")" wheel --quiet --no-deps --no-cache-dir --wheel-dir "$work" "$work"/*.tar.gz
PATH=$tools:$PATH auditwheel repair --wheel-dir "$3" "$work"/*.whl
cp "$work"/*.tar.gz "$3"
