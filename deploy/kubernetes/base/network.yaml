# The scheduler runs code for whoever reaches it, so nothing outside the fleet may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fleet
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - key: app.kubernetes.io/name
                operator: In
                values:
                  [graphkiln-front, graphkiln-scheduler, graphkiln-worker, graphkiln-gpu-worker]
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: http
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: front
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-front
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: http
        - port: grpc
