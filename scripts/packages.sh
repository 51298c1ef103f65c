#!/usr/bin/env bash
# Usage: packages.sh GROUP...
# Installs the Debian or Ubuntu packages of each group that are missing. Where it cannot, it names them and lets the
# build go on: they may have been installed in another way.
set -euo pipefail

declare -A groups=(
  [build]="g++ ccache cmake ninja-build libcli11-dev libfmt-dev libhwy-dev libssl-dev nlohmann-json3-dev
           glslang-dev libvulkan-dev libvulkan-volk-dev spirv-tools"
  [test]="clang git libgmock-dev libgtest-dev libopenblas-dev librapidcheck-dev pkg-config
          glslang-tools mesa-vulkan-drivers vulkan-validationlayers"
  [python]="python3 python3-dev python3-venv"
  [lint]="clang-format clang-tidy"
  [fuzz]="clang libclang-rt-dev"
)

missing=()
for group in "$@"; do
  for package in ${groups[$group]}; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
done
((${#missing[@]} > 0)) || exit 0

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get. The build needs its equivalents of: ${missing[*]}" >&2
  exit 0
fi

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
((EUID == 0)) || apt=(sudo "${apt[@]}")
echo "Installing ${missing[*]}" >&2
"${apt[@]}" update >&2 || true # One unreachable source need not stop the rest.
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null ||
  echo "Could not install them. As root, run: apt-get install ${missing[*]}" >&2
