apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphkiln-worker
      annotations:
        prometheus.io/port: "8082"
    spec:
      containers:
        - name: graphkiln
          image: graphkiln:cpu
          args: [worker, --gpus, none]
          envFrom:
            - configMapRef: { name: fleet }
            - secretRef: { name: worker-store }
          env:
            - name: GRAPHKILN_HOST
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            # The default counts the node's cores. The processes and their parent fit the limit below.
            - name: GRAPHKILN_WORKERS
              value: "2"
            - name: GRAPHKILN_WORKER_MEMORY
              value: 6GiB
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
            limits: { cpu: "4", memory: 14Gi }
---
# A busy worker process takes a whole core, so CPU use tells how many are busy.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: worker }
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-worker
