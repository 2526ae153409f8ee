# A daemon dispatches only to its own workers, so worker N attaches to daemon N: scale them together.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: uopd-cpu-worker
spec:
  serviceName: uopd-cpu-worker
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: uopd-worker, app.kubernetes.io/component: cpu }
  template:
    metadata:
      labels: { app.kubernetes.io/name: uopd-worker, app.kubernetes.io/component: cpu }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: uopd
          command: [uopd-worker]
          args:
            - --daemon=uopd-$(ORDINAL).uopd-daemons:7411
            - --device=cpu
            - --memory_limit=7G
            - --tls_ca=/etc/uopd/ca.crt
            - --tls_server_name=uopd.uopd.svc
            - --token_file=/etc/uopd/worker.token
          env:
            - name: ORDINAL
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
          resources:
            limits: { cpu: "4", memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /etc/uopd, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: uopd-worker, defaultMode: 0440 }
