# shellcheck shell=bash
# What every trial sources: a new working folder, assertions, and the training job.
set -euo pipefail
shopt -s inherit_errexit

export PATH=$PATH:/opt/uopd/bin:/opt/tools/bin
folder=/var/trial/$(basename "$0" .sh)
rm -rf "$folder"
mkdir -p "$folder"
cd "$folder"
cp -r /src/deploy .
rm -rf deploy/secrets deploy/kubernetes/base/secrets

# expect WHAT ACTUAL PATTERN, where the pattern is a regular expression for all of ACTUAL.
expect() {
  [[ $2 =~ ^($3)$ ]] || { echo "FAILED: $1: got '$2', not '$3'" >&2 && exit 1; }
  echo "ok: $1: $2"
}

# Repeats a command until it succeeds, for at most ten minutes.
eventually() {
  local deadline=$((SECONDS + 600))
  until "$@" &>eventually.log; do
    ((SECONDS < deadline)) || { echo "FAILED: $*: $(<eventually.log)" >&2 && exit 1; }
    sleep 2
  done
}

# Prints one figure from the output of `uop stats --json`.
figure() { python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"; }

# With UOPD_STRICT the job fails rather than let tinygrad compile anything.
# shellcheck disable=SC2034
job=(env PYTHONPATH=/opt/client:/opt/python HOME=/tmp UOPD_STRICT=1 python3 -m uopd /src/examples/train.py)

# expect_trained WHAT OUTPUT
expect_trained() { expect "$1" "${2##*$'\n'}" 'loss .* accuracy (9[5-9]|100)\..%'; }
