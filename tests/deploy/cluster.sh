# shellcheck shell=bash
# Sourced after trial.sh. Starts Kubernetes on this one node: the control plane, containerd, a
# kubelet, kube-proxy and CoreDNS. Its network plugin enforces no network policy.

node=10.244.0.1
ip link add cni0 type bridge
ip address add $node/24 dev cni0
ip link set cni0 up
start() { systemd-run --quiet --unit="trial-$1" --same-dir --setenv=PATH --property=Delegate=yes "$@"; }

deploy/make_secrets.sh pki trial
echo "$(<pki/admin.token),admin,admin,system:masters" >pki/tokens.csv
export KUBECONFIG=$PWD/kubeconfig
cat >kubeconfig <<END
{apiVersion: v1, kind: Config, current-context: trial,
 clusters: [{name: trial, cluster: {server: "https://127.0.0.1:6443", certificate-authority: $PWD/pki/ca.crt}}],
 users: [{name: admin, user: {token: "$(<pki/admin.token)"}}],
 contexts: [{name: trial, context: {cluster: trial, user: admin}}]}
END
start etcd --data-dir=etcd
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=$node \
  --tls-cert-file=pki/tls.crt --tls-private-key-file=pki/tls.key --token-auth-file=pki/tokens.csv \
  --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer=https://localhost \
  --service-account-key-file=pki/ca.crt --service-account-signing-key-file=pki/ca.key

mkdir cni
cat >cni/bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "trial", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "dataDir": "$PWD/addresses"}}]}
END
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
END
start containerd --config=containerd.toml
eventually ctr version
tar -C /usr/bin -ch catatonit |
  podman import --quiet --change='ENTRYPOINT ["/catatonit", "-P"]' --change='USER 65535' - localhost/pause
podman save --quiet --multi-image-archive localhost/pause uopd:0.1.0 valkey/valkey:8 debian:12-slim |
  ctr --namespace=k8s.io images import -

# The kubelet wants these values of the host's sysctls. Files show them to it, and the host's stay as they are.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
ln -s null /dev/kmsg
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
clusterDNS: [$node]
clusterDomain: cluster.local
evictionHard: { nodefs.available: 100Mi }
imageGCHighThresholdPercent: 100
failSwapOn: false
oomScoreAdj: 0
protectKernelDefaults: true
END
echo "cluster.local {
  bind $node
  kubernetes {
    kubeconfig $KUBECONFIG trial
  }
}" >Corefile

eventually kubectl get --raw /readyz
start kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --root-ca-file=pki/ca.crt
start kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
start kubelet --kubeconfig=kubeconfig --config=kubelet.yaml --root-dir="$PWD/kubelet" --node-ip=$node
start kube-proxy --kubeconfig=kubeconfig --conntrack-max-per-core=0 --oom-score-adj=0
start coredns
eventually kubectl wait --for=condition=Ready node/trial
