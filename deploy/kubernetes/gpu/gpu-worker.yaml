apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-worker
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-gpu-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphkiln-gpu-worker
      annotations:
        prometheus.io/port: "8082"
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: graphkiln
          image: graphkiln:cuda
          args: [worker, --role, compile, --gpus, required, --gpu-memory, "0.9"]
          envFrom:
            - configMapRef: { name: fleet }
            - secretRef: { name: worker-store }
          env:
            - name: GRAPHKILN_HOST
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            # The default counts the node's cores. The processes and their parent fit the limit below.
            - name: GRAPHKILN_WORKERS
              value: "1"
            - name: GRAPHKILN_WORKER_MEMORY
              value: 6GiB
            # Not `cpu`: its nodes' processor may differ from the other workers'.
            - name: GRAPHKILN_TARGET
              value: cuda:sm_75,cuda:sm_80,cuda:sm_86,cuda:sm_87,cuda:sm_89,cuda:sm_90,cuda:sm_100
          ports:
            - { name: http, containerPort: 8082 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { cpu: "4", memory: 14Gi, nvidia.com/gpu: 1 }
---
# Autotuning compiles each kernel's variants on the CPU.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: gpu-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: gpu-worker }
  minReplicas: 1
  maxReplicas: 4
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 40 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpu-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-gpu-worker
