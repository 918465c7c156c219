# The fleet with a pool of GPU workers. It needs NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: graphkiln
resources:
  - ../base
  - gpu-worker.yaml
components:
  - ../pods
