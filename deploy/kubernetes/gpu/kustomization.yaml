# The base, with GPU workers. They need NVIDIA's device plugin, and a uopd-worker with --device=cuda.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: uopd
resources:
  - ../base
  - gpu_workers.yaml
images:
  - name: uopd
    newTag: 0.1.0
