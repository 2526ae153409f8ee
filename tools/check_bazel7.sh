#!/usr/bin/env bash
# Checks that the Bazel release in .bazelversion can analyse every target. That Bazel comes from
# conda-forge, with buildifier, which ./dev lint then finds too.
set -euo pipefail

version=$(<.bazelversion)
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/uopd-tools
if ! command -v micromamba >/dev/null; then
  echo "Skipped: installing Bazel $version needs micromamba."
  exit 0
fi
if ! compgen -G "$prefix/conda-meta/bazel-$version-*" >/dev/null; then
  echo "Installing Bazel $version and buildifier into $prefix"
  micromamba create -q -y -p "$prefix" -c conda-forge "bazel=$version" buildifier
fi
JAVA_HOME=$prefix/lib/jvm "$prefix/bin/bazel" --batch \
  build --config=bazel7 --nobuild --symlink_prefix=/ //...
