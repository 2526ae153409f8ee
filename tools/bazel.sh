#!/usr/bin/env bash
# Runs a Bazel command with Debian's Bazel 4, or with the Bazel 7 that UOPD_BAZEL names.
set -euo pipefail

# As in .bazelrc, which queries ignore; they would configure the toolchain anew, for GCC.
export CC=clang-19

# With UOPD_BAZEL_OUTPUT, all is built in that folder, and no server stays behind.
startup=()
[[ -z ${UOPD_BAZEL_OUTPUT:-} ]] || startup=(--batch "--output_base=$UOPD_BAZEL_OUTPUT")

[[ -n ${UOPD_BAZEL:-} ]] || exec bazel-4 "${startup[@]}" "$@"
exec "$UOPD_BAZEL" "${startup[@]}" "$1" --noenable_bzlmod "${@:2}"
