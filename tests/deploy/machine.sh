#!/usr/bin/env bash
# Boots the systemd of a root file system, runs a command in it, and ends all that it started.
# The machine has its own processes, mounts, cgroups and network, with no route out. The host's
# sysctls are read-only in it. Each SOURCE=TARGET is a folder to mount in it, read-only.
set -euo pipefail

root=$(realpath "${1:?usage: machine.sh ROOT [SOURCE=TARGET...] -- COMMAND...}")
shift
shared=()
while [[ $1 != -- ]]; do shared+=("$1") && shift; done
shift

# The machine's cgroups are below this process's, in each hierarchy, so the caller's limits hold.
declare -A cgroups
while read -r mount type options; do
  while IFS=: read -r _ controllers path; do
    if [[ $type == cgroup2 && -z $controllers || ,$options, == *,$controllers,* ]]; then
      cgroups[$mount]=$mount${path%/}/uopd-trial-$$
    fi
  done </proc/self/cgroup
done < <(findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS)

# Runs as the first process of the new namespaces.
boot() {
  cd /
  mount --bind "$root" "$root"
  cd "$root"
  ip link set lo up
  mount -t proc proc proc
  mount --bind proc/sys proc/sys
  mount --bind proc/sys/net proc/sys/net
  mount -o remount,bind,ro proc/sys
  mount -t sysfs -o ro sysfs sys
  mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
  for mount in "${!cgroups[@]}"; do mount --mkdir --bind "${cgroups[$mount]}" ".$mount"; done
  mount -t tmpfs -o mode=755 tmpfs dev
  cp -a /dev/{null,zero,full,random,urandom,tty} dev
  mount --mkdir -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  for pair in "${shared[@]}"; do mount --mkdir --bind -o ro "${pair%%=*}" ".${pair#*=}"; done
  pivot_root . mnt
  umount --lazy /mnt
  mount --make-rshared /
  exec env -i container=uopd-trial setpriv --bounding-set=-sys_module,-sys_time /lib/systemd/systemd
}

join_cgroups() {
  local cgroup
  for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
}

finish() {
  { kill -KILL "$parent" && wait; } 2>/dev/null || true
  # A cgroup can be removed once its processes have gone.
  for _ in {1..100}; do
    find "${cgroups[@]}" -depth -type d -delete 2>/dev/null || sleep 0.3
    [[ -n $(find "${cgroups[@]}" -maxdepth 0 2>/dev/null) ]] || break
  done
}
parent=
trap finish EXIT
for cgroup in "${cgroups[@]}"; do
  mkdir "$cgroup"
  # A new cpuset of cgroup v1 is empty.
  [[ ! -e $cgroup/cpuset.mems || ! -e $cgroup/tasks ]] || cp "$cgroup"/../cpuset.{cpus,mems} "$cgroup"
done

(
  join_cgroups
  exec unshare --mount --pid --net --uts --ipc --cgroup --kill-child \
    bash -euc "$(declare -p root shared cgroups; declare -f boot); boot"
) &
parent=$!
until init=$(pgrep -P $parent) && [[ -S /proc/$init/root/run/systemd/private && $(<"/proc/$init/comm") == systemd ]]; do
  kill -0 $parent
  sleep 0.2
done

inside() { nsenter --target "$init" --all env -i PATH=/usr/sbin:/usr/bin HOME=/root "$@"; }
inside systemctl start multi-user.target
inside systemd-run --quiet --wait --pipe --collect --setenv=HOME=/root -- "$@"
