#!/usr/bin/env bash
# Runs a Bazel command with Debian's Bazel 4, or with the Bazel 7 that UOPD_BAZEL names.
set -euo pipefail

[[ -n ${UOPD_BAZEL:-} ]] || exec bazel-4 "$@"
exec "$UOPD_BAZEL" "$1" --noenable_bzlmod "${@:2}"
