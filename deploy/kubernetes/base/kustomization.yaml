apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: uopd
resources:
  - namespace.yaml
  - daemon.yaml
  - cpu_workers.yaml
  - valkey.yaml
  - network_policies.yaml
images:
  - name: uopd
    newTag: 0.1.0
# Made by deploy/make_secrets.sh. A changed secret gets a new name, so its pods roll.
secretGenerator:
  - name: uopd-daemon
    files:
      - secrets/tls.crt
      - secrets/tls.key
      - secrets/tokens
      - secrets/cluster.secret
      - secrets/valkey.password
  - name: uopd-worker
    files: [secrets/ca.crt, secrets/worker.token]
  - name: valkey
    files: [secrets/valkey.conf]
