# The base, with GPU workers. They need NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: uopd
resources:
  - ../base
  - gpu_workers.yaml
# The base's `images` reaches only the base's own objects.
replacements:
  - source:
      kind: StatefulSet
      name: uopd-cpu-worker
      fieldPath: spec.template.spec.containers.0.image
    targets:
      - select: { kind: StatefulSet, name: uopd-gpu-worker }
        fieldPaths: [spec.template.spec.containers.0.image]
