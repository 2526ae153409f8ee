#!/usr/bin/env bash
# Fails unless the uopd on PATH compiles a graph for an H100, with a driver for CUDA 13 and with one
# for CUDA 12. Needs no GPU. The image's build runs it.
set -euo pipefail

graph=${1:?usage: check_cuda.sh GRAPH}
scratch=$(mktemp -d)
uopd --listen="unix:$scratch/socket" --cache_dir="$scratch/cache" --local_workers=0 --compile_jobs=1 &
daemon=$!
trap '{ kill "$daemon" && wait "$daemon"; } || true; rm -rf "$scratch"' EXIT

for target in sm_90 sm_90-cuda12; do
  uop compile "$graph" --target="$target" --address="unix:$scratch/socket"
done
