# What clients dial. A connection stays with one daemon.
apiVersion: v1
kind: Service
metadata:
  name: uopd
spec:
  selector: { app.kubernetes.io/name: uopd }
  ports:
    - { name: grpc, port: 7411, targetPort: grpc }
---
# Names each daemon, for its workers and for uop cache.
apiVersion: v1
kind: Service
metadata:
  name: uopd-daemons
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: uopd }
  ports:
    - { name: grpc, port: 7411, targetPort: grpc }
    - { name: metrics, port: 7412, targetPort: metrics }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: uopd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: uopd }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: uopd
spec:
  serviceName: uopd-daemons
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: uopd }
  template:
    metadata:
      labels: { app.kubernetes.io/name: uopd }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: uopd }
      # The daemon refuses a cache below a folder that all users can write, as the root of a host-path
      # volume often is. So it mounts only this private folder of the volume.
      initContainers:
        - name: make-cache-folder
          image: uopd
          command: [mkdir, --parents, --mode=700, /volume/cache]
          resources:
            limits: { cpu: 500m, memory: 64Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /volume }
      containers:
        - name: uopd
          image: uopd
          command: [uopd]
          args:
            - --listen=0.0.0.0:7411
            - --metrics_listen=0.0.0.0:7412
            # The kubelet's gRPC probes can't use TLS.
            - --health_listen=0.0.0.0:7413
            - --cache_dir=/var/cache/uopd
            - --cache_size=10G
            - --compile_jobs=4
            - --compile_memory=1G
            - --local_workers=0
            - --tls_cert=/etc/uopd/tls.crt
            - --tls_key=/etc/uopd/tls.key
            - --token_file=/etc/uopd/tokens
            - --shared_cache=redis://valkey:6379
            - --shared_cache_password_file=/etc/uopd/valkey.password
            - --cluster_secret_file=/etc/uopd/cluster.secret
          ports:
            - { name: grpc, containerPort: 7411 }
            - { name: metrics, containerPort: 7412 }
            - { name: health, containerPort: 7413 }
          startupProbe:
            grpc: { port: 7413 }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: { port: 7413 }
            periodSeconds: 5
          livenessProbe:
            grpc: { port: 7413 }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 6Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /var/cache/uopd, subPath: cache }
            - { name: secrets, mountPath: /etc/uopd, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: uopd-daemon, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 15Gi }
