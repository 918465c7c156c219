# The fleet without GPUs. It needs a bucket and the secrets that docs/reference/fleet.md lists.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: graphkiln
resources:
  - namespace.yaml
  - front.yaml
  - scheduler.yaml
  - worker.yaml
  - network.yaml
components:
  - ../pods
configMapGenerator:
  - name: fleet
    literals:
      - GRAPHKILN_SCHEDULER=tls://scheduler:8786
      - GRAPHKILN_STORE=s3://graphkiln/cache
      - GRAPHKILN_CACHE_SIZE=100GiB
      - GRAPHKILN_DRAIN_SECONDS=120
