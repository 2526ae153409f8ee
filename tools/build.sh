#!/usr/bin/env bash
# Builds the named parts, or those of the product: programs into dist/bin, generated files into the
# Python package, and the tests' CUDA emulator into dist/emulator.
set -euo pipefail

declare -A targets=(
  [uopd]=//server:uopd
  [uopd-worker]=//server/worker:uopd-worker
  [uop]=//client/cli:uop
  [python]=//client/python:generated
  [emulator]=//tests/cuda:libcuda.so.1
)
product=(uopd uopd-worker uop python)
parts=("$@")
((${#parts[@]})) || parts=("${product[@]}")

labels=()
for part in "${parts[@]}"; do
  labels+=("${targets[$part]:?is not a part; the parts are ${!targets[*]}}")
done
tools/bazel.sh build --show_result=0 "${labels[@]}"

# Replaces the file rather than writing into it, so that processes which have it mapped live on.
place() { cmp -s "bazel-bin/$1" "$2" || install -D -m "$3" "bazel-bin/$1" "$2"; }

for part in "${parts[@]}"; do
  label=${targets[$part]#//}
  if [[ $part == python ]]; then
    generated=$(tools/bazel.sh query --noshow_progress \
      "kind('generated file', deps(//$label) intersect //client/python:*)")
    for file in ${generated//\/\//}; do place "${file/://}" "${file/://}" 644; done
  elif [[ $part == emulator ]]; then
    place "${label/://}" dist/emulator/libcuda.so.1 755
  else
    place "${label/://}" "dist/bin/$part" 755
  fi
done
