#!/usr/bin/env bash
# Runs a command, such as srun, with one daemon on this machine for all the nodes of a job. Later
# jobs of the same name reuse its cache, so submit them with --dependency=singleton.
#
#   UOPD_JOB_FOLDER  Where the cache and the job's credentials go. Every node must see it
#   UOPD_HOST        The name or IPv4 address to serve on. By default, all of this machine's
#   UOPD_FLAGS       More flags for the daemon
set -euo pipefail

if (($# == 0)); then
  echo "Usage: $0 COMMAND [ARGUMENT...]" >&2
  exit 2
fi
name=${SLURM_JOB_NAME:-default}
folder=$(realpath -m "${UOPD_JOB_FOLDER:-${XDG_CACHE_HOME:-$HOME/.cache}/uopd-jobs/job-${name//\//_}}")
host=${UOPD_HOST:-$(hostname)}
read -ra flags <<<"${UOPD_FLAGS:-}"

(umask 077 && mkdir -p "$folder")
run=$(mktemp -d "$folder/run.XXXXXX")
daemon=
finish() {
  [[ -z $daemon ]] || { kill "$daemon" && wait "$daemon"; } 2>/dev/null || true
  rm -rf "$run"
}
trap finish EXIT

secrets=$run/secrets
"$(dirname "${BASH_SOURCE[0]}")/../make_secrets.sh" "$secrets" "$host"
uopd --listen="${UOPD_HOST:-0.0.0.0}:0" --address_file="$run/address" --cache_dir="$folder/cache" \
  --tls_cert="$secrets/tls.crt" --tls_key="$secrets/tls.key" --token_file="$secrets/tokens" \
  --local_workers=0 "${flags[@]}" >"$folder/daemon.log" 2>&1 &
daemon=$!
until [[ -e $run/address ]]; do
  if ! kill -0 "$daemon" 2>/dev/null; then
    cat "$folder/daemon.log" >&2
    exit 1
  fi
  sleep 0.1
done

address=$(<"$run/address")
UOPD_ADDRESS=$host:${address##*:} UOPD_TLS_CA=$secrets/ca.crt UOPD_TOKEN_FILE=$secrets/client.token "$@"
