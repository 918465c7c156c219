# What every pod has in common: no privileges, scratch space, the cluster's TLS and time to drain.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: pod.yaml
    target:
      kind: Deployment
