#!/usr/bin/env bash
# Leaves a self-contained archive of the programs, and a wheel that carries them, in dist/.
set -euo pipefail

readonly limit_mib=45
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' pyproject.toml)
name=uopd-$version-linux-$(uname -m)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

tools/package/stage.sh "$scratch/$name"
mkdir -p dist
tar -C "$scratch" --owner=0 --group=0 --sort=name --exclude="$name/python" -c "$name" |
  xz -T0 --x86 --lzma2=preset=2 >"dist/$name.tar.xz"
if (($(stat -c %s "dist/$name.tar.xz") > limit_mib << 20)); then
  echo "dist/$name.tar.xz is over $limit_mib MiB." >&2
  exit 1
fi
UOPD_STAGED_RELEASE=$scratch/$name .venv/bin/python -m pip wheel --quiet --no-deps \
  --disable-pip-version-check --wheel-dir dist .
du -h --apparent-size "dist/$name.tar.xz" dist/uopd-"$version"-*.whl
