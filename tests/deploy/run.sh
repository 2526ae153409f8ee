#!/usr/bin/env bash
# Starts the files of deploy/ in a machine of their own, and trains a job through each.
# docs/deployment.md says what that covers. Run it as root, after ./dev build emulator.
#
#   tests/deploy/run.sh WORK RELEASE [image|systemd|compose|kubernetes]...
#
# WORK keeps about 4 GB for the next run. RELEASE is a folder that tools/package/stage.sh made, which
# stands in for the Dockerfile's build stage. Compose and Kubernetes run what `image` last built.
set -euo pipefail

usage="usage: run.sh WORK RELEASE [TRIAL...]"
work=$(realpath -m "${1:?$usage}") release=$(realpath -e "${2:?$usage}")
shift 2
(($#)) || set -- image systemd compose kubernetes
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

skip() { echo "SKIPPED: the deployment trials need $1" >&2 && exit 77; }
unshare --mount --pid --net --cgroup --fork true || skip "root, with the right to make namespaces"
for program in debootstrap micromamba ip pgrep systemctl; do
  command -v $program >/dev/null || skip $program
done

# Makes WORK/NAME with the function make_NAME, unless an earlier run finished it.
once() {
  [[ ! -e $work/$1.done ]] || return 0
  rm -rf "${work:?}/$1"
  "make_$1" "$work/$1"
  touch "$work/$1.done"
}
make_base() {
  debootstrap --variant=minbase bookworm "$1"
  rm "$1"/var/cache/apt/archives/*.deb
}
make_machine() {
  cp -a "$work/base" "$1"
  unshare --mount --pid --fork --mount-proc --root="$1" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends aardvark-dns ca-certificates catatonit containerd \
    containernetworking-plugins dbus iproute2 iptables libnss-systemd netavark openssl podman procps \
    python3 runc sudo systemd
}
make_tools() {
  micromamba create -y -p "$1" -c conda-forge coredns docker-compose etcd kubernetes-client=1.34 \
    kubernetes-server=1.34 valkey-server
}
make_nvrtc() { tools/package/install_nvrtc.sh "$1"; }
make_emulator() {
  install -D -t "$1" dist/emulator/libcuda.so.1
  ldd "$1/libcuda.so.1" | awk '$2 == "=>" && $1 !~ /^lib(c|m|pthread|gcc_s|stdc\+\+)\.so/ { print $3 }' | xargs cp -t "$1"
}
mkdir -p "$work"
exec 9>"$work/lock"
flock --nonblock 9 || { echo "Another run is using $work" >&2 && exit 1; }
for part in emulator base machine tools nvrtc; do once $part; done

root=$work/machine
rm -rf "$root"/{var/log/journal,etc/systemd/system/{,*/}uopd.service,opt/client}
echo "nameserver 127.0.0.1" >"$root/etc/resolv.conf"
echo trial >"$root/etc/hostname"
echo "127.0.0.1 localhost trial" >"$root/etc/hosts"
mkdir -p "$root/opt/client"
cp -r client/python/uopd "$root/opt/client"
cp -r --remove-destination "$release"/python/. "$root/opt/client/uopd"
# Each trial starts what it needs.
systemctl --quiet --root="$root" disable containerd.service podman{,-restart,-auto-update}.service
# Podman's default limits may be above what the host lets a process have.
printf '%s\n' '[containers]' 'default_ulimits = []' '[engine]' 'runtime = "runc"' \
  '[network]' 'network_backend = "netavark"' >"$root/etc/containers/containers.conf"

for trial in "$@"; do
  tests/deploy/machine.sh "$root" "$PWD=/src" "$work/base=/base" "$work/tools=/opt/tools" \
    "$work/nvrtc=/opt/nvrtc" "$work/emulator=/opt/emulator" "$release=/opt/uopd" \
    "$PWD/.venv/lib/python3.11/site-packages=/opt/python" -- "/src/tests/deploy/$trial.sh"
  echo "PASSED: $trial"
done
