apiVersion: 1
providers:
  - name: graphkiln
    folder: graphkiln
    type: file
    options:
      path: /var/lib/grafana/dashboards
