apiVersion: apps/v1
kind: Deployment
metadata:
  name: front
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-front
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphkiln-front
      annotations:
        prometheus.io/port: "8080"
        prometheus.io/scheme: https
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: graphkiln-front
      containers:
        - name: graphkiln
          image: graphkiln:cpu
          args: [serve]
          envFrom:
            - configMapRef: { name: fleet }
            - secretRef: { name: front-store }
          env:
            - name: GRAPHKILN_TOKENS
              value: /run/secrets/tokens/tokens
            - name: GRAPHKILN_TLS_CERT
              value: /run/secrets/front/tls.crt
            - name: GRAPHKILN_TLS_KEY
              value: /run/secrets/front/tls.key
          ports:
            - { name: http, containerPort: 8080 }
            - { name: grpc, containerPort: 8081 }
          startupProbe:
            httpGet: { path: /healthz, port: http, scheme: HTTPS }
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: HTTPS }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http, scheme: HTTPS }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # The service goes on sending calls for a moment after a pod is told to end.
            preStop:
              sleep: { seconds: 10 }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { cpu: "2", memory: 6Gi }
          volumeMounts:
            - { name: tokens, mountPath: /run/secrets/tokens, readOnly: true }
            - { name: front, mountPath: /run/secrets/front, readOnly: true }
      volumes:
        - name: tokens
          secret: { secretName: tokens, defaultMode: 0440 }
        - name: front
          secret: { secretName: front-tls, defaultMode: 0440 }
---
apiVersion: v1
kind: Service
metadata:
  name: front
spec:
  selector:
    app.kubernetes.io/name: graphkiln-front
  ports:
    - { name: https, port: 8080, targetPort: http }
    - { name: grpc, port: 8081, targetPort: grpc }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: front
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: front }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: front
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-front
