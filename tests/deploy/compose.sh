#!/usr/bin/env bash
# Starts compose.yaml with Docker's Compose on Podman, and trains through the published port.
# shellcheck source=tests/deploy/trial.sh
source /src/tests/deploy/trial.sh

systemctl start podman.socket
compose() { DOCKER_HOST=unix:///run/podman/podman.sock docker-compose --progress=quiet -f deploy/compose.yaml "$@"; }
deploy/make_secrets.sh deploy/secrets daemon "$(hostname)"
trap 'compose logs --tail=5; compose down --volumes' EXIT
compose up -d

export UOPD_ADDRESS=trial:7411 UOPD_TLS_CA=deploy/secrets/ca.crt UOPD_TOKEN_FILE=deploy/secrets/client.token
count() { uop stats --json | figure "$1"; }
is_whole() { [[ "$(count workers) $(count shared_cache_connected)" == "2 1" ]]; }
eventually is_whole
expect_trained "a job trains on a worker" "$(UOPD_EXECUTE=worker "${job[@]}")"
expect "programs run on workers" "$(count executions)" '[1-9][0-9]*'
expect "a caller needs a token" "$(env -u UOPD_TOKEN_FILE uop stats 2>&1)" '.*token.*'
uop compile /src/tests/faults/format1/row_sums.pb --target=sm_90 >/dev/null

# New containers, so only the volume is left.
compose down
compose up -d
eventually is_whole
expect_trained "a job trains in its own process" "$("${job[@]}")"
expect "programs compiled after down and up" "$(count programs_compiled)" 0
