apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
spec:
  # Two at once would split the workers between them.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphkiln-scheduler
      annotations:
        prometheus.io/port: "8787"
    spec:
      containers:
        - name: graphkiln
          image: graphkiln:cpu
          args: [scheduler]
          env:
            - name: GRAPHKILN_HOST
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          ports:
            - { name: dask, containerPort: 8786 }
            - { name: http, containerPort: 8787 }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { cpu: "1", memory: 2Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: scheduler
spec:
  selector:
    app.kubernetes.io/name: graphkiln-scheduler
  ports:
    - { name: dask, port: 8786, targetPort: dask }
