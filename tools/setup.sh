#!/usr/bin/env bash
# Installs what the named groups lack: Debian packages from tools/packages.txt, then Python packages
# from pyproject.toml into .venv. Quick and silent when nothing is missing.
# --system stops after the Debian packages; --check only fails if one of them is missing.
set -euo pipefail

check_only=false system_only=false
case ${1:-} in
  --check) check_only=true system_only=true && shift ;;
  --system) system_only=true && shift ;;
esac
groups=("$@")
((${#groups[@]})) || groups=(build test lint)

packages_of() {
  awk -v groups=" $* " 'index(groups, " " $1 " ") && NF { print $2 }' tools/packages.txt
}

is_debian_12() {
  grep -qx 'ID=debian' /etc/os-release && grep -qx 'VERSION_ID="12"' /etc/os-release
} 2>/dev/null

install_debian_packages() {
  local missing=() package as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if $check_only; then
    echo "Building uopd needs packages that are missing: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing Debian packages: ${missing[*]}" >&2
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "That needs root, and there is no sudo. Install them as root and try again." >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

mapfile -t packages < <(packages_of "${groups[@]}")
python=python3
if is_debian_12; then
  install_debian_packages "${packages[@]}"
  python=/usr/bin/python3
elif [[ -z ${UOPD_BAZEL:-} ]]; then
  cat >&2 <<END
./dev installs system packages only on Debian 12. Install this system's equivalents of:

$(printf '%s ' "${packages[@]}" | fold -s -w 96 | sed 's/^/  /')

Then set UOPD_BAZEL to your Bazel 7.7.1 or Bazelisk, and run the command again.
END
  exit 1
fi

! $system_only || exit 0

if [[ ! -x .venv/bin/pip ]]; then
  echo "Creating .venv" >&2
  "$python" -m venv .venv
fi
.venv/bin/python -m tools.python_environment "${groups[@]}"
