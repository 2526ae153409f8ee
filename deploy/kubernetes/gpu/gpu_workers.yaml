# One GPU worker for each daemon.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: uopd-gpu-worker
spec:
  serviceName: uopd-gpu-worker
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: uopd-worker, app.kubernetes.io/component: gpu }
  template:
    metadata:
      labels: { app.kubernetes.io/name: uopd-worker, app.kubernetes.io/component: gpu }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: worker
          image: uopd
          command: [uopd-worker]
          args:
            - --daemon=uopd-$(ORDINAL).uopd-daemons:7411
            - --device=cuda
            - --tls_ca=/etc/uopd/ca.crt
            - --tls_server_name=uopd.uopd.svc
            - --token_file=/etc/uopd/worker.token
          env:
            - name: ORDINAL
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
          resources:
            # This memory is the host's. Buffers may fill the GPU's.
            limits: { cpu: "4", memory: 8Gi, nvidia.com/gpu: 1 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /etc/uopd, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: uopd-worker, defaultMode: 0440 }
