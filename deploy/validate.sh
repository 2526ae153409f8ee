#!/usr/bin/env bash
# Has each deployment file checked by the program that will read it. Needs, on PATH: etcd,
# kube-apiserver, kubectl, docker-compose, promtool, actionlint, systemd-analyze and openssl. The API
# server is a new one on loopback, with no nodes, so no pod starts.
set -euo pipefail

source=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
scratch=$(mktemp -d)
servers=()
finish() {
  ((${#servers[@]} == 0)) || { kill -KILL "${servers[@]}" && wait; } 2>/dev/null || true
  rm -rf "$scratch"
}
trap finish EXIT
cd "$scratch"
cp -r "$source" deploy
rm -rf deploy/secrets deploy/kubernetes/base/secrets
deploy/make_secrets.sh deploy/secrets uopd.uopd.svc
cp -r deploy/secrets deploy/kubernetes/base/

docker-compose -f deploy/compose.yaml config --quiet
echo "Compose: valid"

promtool check rules deploy/prometheus/alerts.yaml >/dev/null
promtool test rules deploy/prometheus/alerts_test.yaml >/dev/null
echo "Alert rules: valid, and their tests pass"

actionlint "$source"/../.github/workflows/*.yaml
echo "Workflows: valid"

cp -r deploy/kubernetes renamed
sed -i 's|^    newTag: .*|    newName: example.com/uopd\n    newTag: renamed|' renamed/base/kustomization.yaml
images=$(kubectl kustomize renamed/gpu | awk '$1 == "image:" && /uopd/ { print $2 }' | sort -u)
[[ $images == example.com/uopd:renamed ]] || { echo "The GPU overlay runs $images" >&2 && exit 1; }
echo "Kubernetes: the base names every pod's image"

# It wants the program to exist, and only warns about most mistakes.
sed 's|/opt/uopd/bin/uopd|/bin/true|' deploy/systemd/uopd.service >uopd.service
complaints=$(systemd-analyze verify ./uopd.service 2>&1) || true
[[ -z $complaints ]] || { echo "$complaints" >&2 && exit 1; }
echo "systemd unit: valid"

read -r etcd_port peer_port api_port < <(python3 -c '
import socket
print(*[s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]])')
etcd_url=http://127.0.0.1:$etcd_port peer_url=http://127.0.0.1:$peer_port
etcd --data-dir etcd --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url" \
  --listen-peer-urls "$peer_url" --initial-advertise-peer-urls "$peer_url" \
  --initial-cluster "default=$peer_url" >etcd.log 2>&1 &
servers+=($!)
secrets=$scratch/deploy/secrets
token=$(<"$secrets/admin.token")
echo "$token,admin,admin,system:masters" >tokens.csv
kube-apiserver --etcd-servers="$etcd_url" --bind-address=127.0.0.1 --secure-port="$api_port" \
  --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
  --tls-cert-file="$secrets/tls.crt" --tls-private-key-file="$secrets/tls.key" \
  --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24 \
  --service-account-issuer=https://localhost --service-account-key-file="$secrets/ca.crt" \
  --service-account-signing-key-file="$secrets/ca.key" >apiserver.log 2>&1 &
servers+=($!)
kube() {
  kubectl --kubeconfig=/dev/null --cache-dir=kube-cache --server="https://127.0.0.1:$api_port" \
    --certificate-authority="$secrets/ca.crt" --token="$token" "$@"
}
until kube get --raw /readyz >/dev/null 2>&1; do
  ((SECONDS < 300)) || { tail apiserver.log >&2 && exit 1; }
  sleep 2
done
# The namespace has the server warn about any pod template that is not "restricted".
for overlay in base gpu; do
  kube apply --validate=strict --warnings-as-errors -k "deploy/kubernetes/$overlay" >applied
  echo "Kubernetes, $overlay: $(wc -l <applied) objects accepted"
done
