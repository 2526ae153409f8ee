#!/usr/bin/env bash
# Leaves in dist/ a self-contained archive of the programs, a wheel that carries them, and the
# archive that checks that wheel on a GPU machine.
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
  --disable-pip-version-check --wheel-dir "$scratch/wheel" .
wheel=dist/$(ls "$scratch/wheel")
mv "$scratch"/wheel/*.whl dist
check=dist/uopd-$version-gpu-check.pyz
.venv/bin/python -m tools.package.gpu_check "$wheel" "$check"
du -h --apparent-size "dist/$name.tar.xz" "$wheel" "$check"
