#!/usr/bin/env bash
# Builds the named parts, or all: programs into dist/bin, generated files into the Python package.
set -euo pipefail

declare -A targets=(
  [uopd]=//server:uopd
  [uopd-worker]=//server/worker:uopd-worker
  [uop]=//client/cli:uop
  [python]=//client/python:generated
)
parts=("$@")
((${#parts[@]})) || parts=("${!targets[@]}")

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
  else
    place "${label/://}" "dist/bin/$part" 755
  fi
done
