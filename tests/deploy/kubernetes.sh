#!/usr/bin/env bash
# Applies the GPU overlay to a cluster of one node, and trains through it from another namespace.
# shellcheck source=tests/deploy/trial.sh
source /src/tests/deploy/trial.sh
# shellcheck source=tests/deploy/cluster.sh
source /src/tests/deploy/cluster.sh
trap 'kubectl get pods --all-namespaces' EXIT

# volume CLAIM KIND MODE makes a folder, and a volume of it for that claim.
volume() {
  mkdir --mode="$3" "$1"
  kubectl apply -f - <<END
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $1}, spec: {
  capacity: {storage: 15Gi}, accessModes: [ReadWriteOnce], $2: {path: $PWD/$1}, claimRef: {namespace: uopd, name: $1},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}}}
END
}
volume cache-uopd-0 local 755 # The kubelet applies fsGroup, as to a cloud's disk.
volume cache-uopd-1 hostPath 777 # As the provisioners of k3s, kind and minikube make them.
volume driver local 755
cp /opt/emulator/* driver
echo '{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: driver, namespace: uopd},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}' >driver.yaml

# Fewer replicas and smaller requests fit a small node. The CUDA emulator is the driver, where GKE mounts one.
cat >kustomization.yaml <<END
resources: [deploy/kubernetes/gpu, driver.yaml]
replicas: [{name: uopd, count: 2}, {name: uopd-cpu-worker, count: 2}, {name: uopd-gpu-worker, count: 1}]
patches:
  - target: {kind: StatefulSet|Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/resources/requests, value: {cpu: 100m, memory: 100Mi}}
  - target: {name: uopd-gpu-worker}
    patch: |
      - {op: add, path: /spec/template/spec/volumes/-, value: {name: driver, persistentVolumeClaim: {claimName: driver}}}
      - {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: driver, mountPath: /usr/local/nvidia/lib64}}
END
deploy/make_secrets.sh deploy/kubernetes/base/secrets uopd.uopd.svc '*.uopd-daemons.uopd.svc'
kubectl apply --warnings-as-errors -k .
for workload in deployment/valkey statefulset/uopd statefulset/uopd-cpu-worker; do
  kubectl --namespace=uopd rollout status --timeout=10m $workload
done

kubectl create namespace jobs
kubectl label namespace jobs uopd/client=true
kubectl --namespace=jobs create secret generic uopd --from-file=deploy/kubernetes/base/secrets/{ca.crt,client.token}
# The node's Python stands in for a training image.
kubectl --namespace=jobs create -f - <<END
apiVersion: v1
kind: Pod
metadata: { name: job }
spec:
  automountServiceAccountToken: false
  containers:
    - name: job
      image: debian:12-slim
      command: [sleep, infinity]
      env:
        - { name: PATH, value: "/opt/uopd/bin:/usr/bin" }
        - { name: UOPD_ADDRESS, value: "uopd.uopd.svc:7411" }
        - { name: UOPD_TLS_CA, value: /etc/uopd/ca.crt }
        - { name: UOPD_TOKEN_FILE, value: /etc/uopd/client.token }
      volumeMounts:
        - { name: secrets, mountPath: /etc/uopd }
        - { name: usr, mountPath: /usr, readOnly: true }
        - { name: opt, mountPath: /opt, readOnly: true }
        - { name: src, mountPath: /src, readOnly: true }
  volumes:
    - { name: secrets, secret: { secretName: uopd } }
    - { name: usr, hostPath: { path: /usr } }
    - { name: opt, hostPath: { path: /opt } }
    - { name: src, hostPath: { path: /src } }
END
kubectl --namespace=jobs wait --for=condition=Ready --timeout=10m pod/job
in_job() { kubectl --namespace=jobs exec job -- "$@"; }
address() { echo "uopd-$1.uopd-daemons.uopd.svc:7411"; }
count() { in_job uop stats --json --address="$(address "$1")" | figure "$2"; }
has() { [[ $(count "$1" "$2") == "$3" ]]; }
for daemon in 0 1; do
  eventually has $daemon workers 1
  eventually has $daemon shared_cache_connected 1
done

expect_trained "a job trains through the service, on a worker" "$(in_job env UOPD_EXECUTE=worker "${job[@]}")"
used=$(($(count 1 executions) > 0)) other=$((1 - used))
expect "programs run on workers" "$(count $used executions)" '[1-9][0-9]*'
expect_trained "a job trains through the other daemon" "$(in_job env UOPD_ADDRESS="$(address $other)" "${job[@]}")"
expect "programs that it took from the shared tier" "$(count $other program_hits_shared)" '[1-9][0-9]*'
expect "programs that it compiled" "$(count $other programs_compiled)" 0

graph=/src/tests/faults/format1/row_sums.pb
compile() { in_job uop compile $graph --target=sm_90 --address="$(address "$1")" >/dev/null; }
for daemon in 0 1; do compile $daemon; done
kubectl --namespace=uopd delete pod uopd-0 uopd-1
for daemon in 0 1; do
  eventually has $daemon workers 1
  compile $daemon
  expect "disk hits in a new pod, whose worker is back" "$(count $daemon program_hits_disk)" 1
done

# The node becomes a GPU node, as a device plugin and a cloud's taint would make it.
kubectl taint node trial nvidia.com/gpu=present:NoSchedule
kubectl patch node trial --subresource=status --patch='{"status": {"capacity": {"nvidia.com/gpu": "1"}}}'
eventually has 0 workers 2
expect "the GPU worker attaches" "$(in_job uop workers --address="$(address 0)" | grep gpu-worker)" '.*sm_90.*'
