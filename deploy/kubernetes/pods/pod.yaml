apiVersion: apps/v1
kind: Deployment
metadata:
  name: every
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
    spec:
      automountServiceAccountToken: false
      # A service whose name starts with graphkiln would otherwise set GRAPHKILN_* variables.
      enableServiceLinks: false
      # The pause process then reaps what a killed worker leaves behind.
      shareProcessNamespace: true
      # Longer than GRAPHKILN_DRAIN_SECONDS and a front end's pause before it.
      terminationGracePeriodSeconds: 150
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: graphkiln
          env:
            - name: GRAPHKILN_CLUSTER_CA
              value: /run/secrets/cluster/ca.crt
            - name: GRAPHKILN_CLUSTER_CERT
              value: /run/secrets/cluster/tls.crt
            - name: GRAPHKILN_CLUSTER_KEY
              value: /run/secrets/cluster/tls.key
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cluster
              mountPath: /run/secrets/cluster
              readOnly: true
            - name: home
              mountPath: /home/graphkiln
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: cluster
          secret:
            secretName: cluster-tls
            defaultMode: 0440
        - name: home
          emptyDir: {}
        - name: tmp
          emptyDir: {}
