#!/usr/bin/env bash
# Leaves in dist/ a self-contained archive of the programs, a wheel that carries them, and the
# archive that checks that wheel on a GPU machine. They are for glibc 2.28 and later or, with
# --native, for this system's.
set -euo pipefail

readonly limit_mib=45
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' pyproject.toml)
name=uopd-$version-linux-$(uname -m)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [[ $* != '' && $* != --native ]]; then
  echo "usage: ./dev package [--native]" >&2
  exit 2
elif [[ $* == --native ]]; then
  sysroot=
elif [[ $(uname -m) == x86_64 ]] && grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
  sysroot=$(tools/package/manylinux/make_sysroot.sh)
else
  echo "These packages will need this system's glibc. Those for 2.28 are built on Debian 12 for x86-64." >&2
  sysroot=
fi

UOPD_SYSROOT=$sysroot tools/package/stage.sh "$scratch/$name"
UOPD_STAGED_RELEASE=$scratch/$name UOPD_STAGED_GLIBC=${sysroot:+2.28} \
  .venv/bin/python -m pip wheel --quiet --no-deps --disable-pip-version-check --wheel-dir "$scratch/wheel" .
wheel=dist/$(ls "$scratch/wheel")
# The archive holds the same programs as the wheel, so this checks both.
[[ -z $sysroot ]] || .venv/bin/python -m tools.package.manylinux.audit "$scratch"/wheel/*.whl
mkdir -p dist
rm -f dist/uopd-*.whl
mv "$scratch"/wheel/*.whl dist
tar -C "$scratch" --owner=0 --group=0 --sort=name --exclude="$name/python" -c "$name" |
  xz -T0 --x86 --lzma2=preset=2 >"dist/$name.tar.xz"
if (($(stat -c %s "dist/$name.tar.xz") > limit_mib << 20)); then
  echo "dist/$name.tar.xz is over $limit_mib MiB." >&2
  exit 1
fi
check=dist/uopd-$version-gpu-check.pyz
.venv/bin/python -m tools.package.gpu_check "$wheel" "$check"
du -h --apparent-size "dist/$name.tar.xz" "$wheel" "$check"
