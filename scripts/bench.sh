#!/usr/bin/env bash
# Usage: bench.sh BUILD PYTHON
# Runs the benchmarks that race PYTHON's own PyTorch on a GPU.
set -euo pipefail

for name in attention conv packed rows; do
  "$2" "bench/torch/$name.py" "$1/bench/torch/libpeer_$name.so"
done

# The module in the checkout was built for another Python, so this one gets a wheel, in a folder of its own.
site=$(realpath "$1")/bench/site
rm -rf "$site"
"$(dirname "$0")/wheel.sh" "$1" "$2" "$site"
"$2" -m zipfile --extract "$site"/*.whl "$site"
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH}
"$2" bench/torch/host.py
if "$2" -c 'import transformers' 2>/dev/null; then
  "$2" bench/torch/model.py llama-3-8b
else
  echo "bench/torch/model.py is skipped: it needs transformers in $2"
fi
