#!/usr/bin/env bash
# Builds the Dockerfile's last stage, and compiles for an H100 in a container of it.
# shellcheck source=tests/deploy/trial.sh
source /src/tests/deploy/trial.sh

# No registry is needed: the base is a debootstrap folder, under the name that the Dockerfile uses.
base=docker.io/library/debian:12-slim
podman image exists $base || tar -C /base -c . | podman import --quiet - $base
# This stands in for Valkey's own image.
podman image exists docker.io/valkey/valkey:8 ||
  podman build --quiet --network=none -t docker.io/valkey/valkey:8 -f - /opt/tools <<END
FROM $base
COPY bin/valkey-server /usr/local/bin/
COPY lib/libssl.so.3 lib/libcrypto.so.3 /usr/local/lib/
END

# What the build stage would leave.
for path in /opt/uopd /opt/nvrtc /etc/ssl/certs /src; do mount --mkdir --bind $path build$path; done
podman build --format=docker --network=none --layers=false --build-context build=build \
  -f deploy/Dockerfile -t docker.io/library/uopd:0.1.0 deploy

podman run --detach --replace --name uopd --network=none --read-only --read-only-tmpfs=false \
  --cap-drop=all -v /src/tests/faults/format1:/graphs:ro uopd:0.1.0
trap 'podman rm --force --volumes uopd' EXIT
eventually podman healthcheck run uopd
expect "its user" "$(podman exec uopd id -u)" 10001
podman exec uopd uop compile /graphs/gpt_train.pb --target=sm_90 >/dev/null
expect "kernels of a GPT's training step, compiled for sm_90" \
  "$(podman exec uopd uop stats --json | figure kernels_compiled)" '[1-9][0-9]+'
podman stop uopd
expect "exit code" "$(podman wait uopd)" 0
