# Nothing enters or leaves a pod of the namespace but DNS queries and what is allowed below.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: uopd
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: uopd }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: uopd-worker }
        - namespaceSelector:
            matchLabels: { uopd/client: "true" }
      ports: [{ port: 7411 }]
    - from:
        - namespaceSelector:
            matchLabels: { uopd/monitoring: "true" }
      ports: [{ port: 7412 }]
  egress:
    - to:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: valkey }
      ports: [{ port: 6379 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: uopd-worker
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: uopd-worker }
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: uopd }
      ports: [{ port: 7411 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valkey
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: valkey }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: uopd }
      ports: [{ port: 6379 }]
