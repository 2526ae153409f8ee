#!/usr/bin/env bash
# Installs the wheel and the archive that `./dev package` left in dist/ on a root file system with
# glibc 2.28, and runs jobs there. With --torch, also a PyTorch job, with the PyTorch in .venv.
# Needs root, or user namespaces.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."

if [[ $* != '' && $* != --torch ]]; then
  echo "usage: try_on_old_glibc.sh [--torch]" >&2
  exit 2
fi
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' pyproject.toml)
wheel=dist/uopd-$version-py3-none-manylinux_2_28_x86_64.whl
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
mkdir -p "$root"/{dev,proc,sys,tmp,root,wheels,venv,opt/uopd}
tar -xf "dist/uopd-$version-linux-x86_64.tar.xz" -C "$root/opt/uopd" --strip-components=1
cp examples/{train.py,graphs/add.json} tools/package/manylinux/old_glibc_jobs.py "$root/root"
.venv/bin/python -m pip download --quiet --disable-pip-version-check --only-binary=:all: \
  --python-version=3.11 --platform=manylinux{2014,_2_28}_x86_64 --dest="$root/wheels" "${wheel}[tinygrad]"

# The C library is AlmaLinux 8's, which conda-forge repackages.
.venv/bin/python -m tools.package.manylinux.conda_forge "$root/opt/conda" \
  sysroot_linux-64=2.28 python=3.11 pip libstdcxx
cp -a "$root"/opt/conda/x86_64-conda-linux-gnu/sysroot/* "$root"
ln -s /opt/conda/lib/lib{gcc_s.so.1,stdc++.so.6,z.so.1} "$root/lib64"
echo 'root:x:0:0::/root:' >"$root/etc/passwd"
echo '127.0.0.1 localhost' >"$root/etc/hosts"

# The jobs get a process namespace of their own, so no daemon outlives them.
# shellcheck disable=SC2016 # The inner shell expands these.
unshare --map-root-user --mount --pid --fork --kill-child bash -euc '
  mount -t proc proc "$0/proc"
  mount --rbind /dev "$0/dev"
  mount --rbind /sys "$0/sys"
  mount --bind -o ro .venv/lib/python3*/site-packages "$0/venv"
  exec env -i HOME=/root PATH=/opt/conda/bin "$(command -v unshare)" --root="$0" --wd=/root \
    python old_glibc_jobs.py "$@"' "$root" "$@"
