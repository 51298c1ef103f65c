#!/usr/bin/env bash
# Usage: test.sh BUILD quick|full
set -uo pipefail

build=$(realpath "$1")
markers=()
seconds=7200
if [[ $2 == quick ]]; then
  export GTEST_FILTER='-Slow*:*/Slow*.*'
  markers=(-m 'not slow')
  seconds=1500
fi

installed() { compgen -G "/usr/share/vulkan/$1" >/dev/null; }
if [[ -x $build/tests/vulkan_test ]] && installed 'icd.d/lvp_icd*' && installed 'explicit_layer.d/*khronos_validation*'; then
  export SAMEBIT_VULKAN_VALIDATE=1
else
  echo "Vulkan is not validated: that needs mesa-vulkan-drivers, vulkan-validationlayers and a build with Vulkan"
fi

status=0
ctest --test-dir "$build" --output-on-failure --no-tests=error --timeout "$seconds" || status=1

# CTest hides the output of a program that passes, and with it GoogleTest's reasons for skipping.
awk '/: Skipped$/ { getline reason; count[reason]++ }
     END { for (reason in count) printf "Skipped %d: %s\n", count[reason], reason }' \
  "$build/Testing/Temporary/LastTest.log"

# Again on a newer lavapipe, which has cooperative matrices, fuses fma and flushes subnormals.
if [[ -x $build/tests/vulkan_test ]] && prefix=$("$(dirname "$0")/vulkan.sh" "$build" lavapipe) && [[ -n $prefix ]]; then
  echo "Vulkan tests on the lavapipe in $prefix"
  drivers=("$prefix"/share/vulkan/icd.d/lvp_icd*.json)
  newer=(env SAMEBIT_VULKAN_VALIDATE=1 SAMEBIT_GLSLANG="$prefix/lib" VK_DRIVER_FILES="${drivers[0]}"
    VK_LAYER_PATH="$prefix/share/vulkan/explicit_layer.d" LD_LIBRARY_PATH="$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")
  slow=
  if [[ $2 == quick ]]; then slow='-Slow*'; fi
  "${newer[@]}" GTEST_FILTER="*Vulkan*:Validation.*:Glslang.*:*/vulkan_0$slow" \
    ctest --test-dir "$build" --output-on-failure --timeout "$seconds" --tests-regex '^(vulkan|conformance)$' || status=1
fi

export SAMEBIT_BUILD=$build
needs_torch=tests/cli/test_conv_torch.py
"$build/venv/bin/pytest" "${markers[@]}" --ignore=$needs_torch || status=1
if [[ $2 == full ]]; then "$build/torch/bin/pytest" $needs_torch || status=1; fi
# PyTorch's idle threads would otherwise spin on the cores that ours need.
OMP_WAIT_POLICY=passive PYTHONPATH=$PWD/python "$build/torch/bin/pytest" "${markers[@]}" tests/python || status=1
exit $status
