#!/usr/bin/env bash
# Installs NVRTC from NVIDIA's wheel as FOLDER/cuda/lib64. The daemon looks for that in /usr/local.
# Version 12.9 knows every target, and drivers for both CUDA 12 and 13 load its code.
set -euo pipefail

toolkit=${1:?usage: install_nvrtc.sh FOLDER}/cuda
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python3 -m pip install --quiet --no-deps --only-binary=:all: --root-user-action=ignore \
  --target "$scratch" nvidia-cuda-nvrtc-cu12==12.9.86
# This leaves out the ".alt" libraries, a second build of the same compiler.
install -D -m 644 -t "$toolkit/lib64" "$scratch"/nvidia/*/lib/libnvrtc{,-builtins}.so.*
find "$scratch" -iname 'license*' -type f -exec install -m 644 -t "$toolkit" {} +
