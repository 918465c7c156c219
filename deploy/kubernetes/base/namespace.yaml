apiVersion: v1
kind: Namespace
metadata:
  name: graphkiln
  labels:
    pod-security.kubernetes.io/enforce: restricted
