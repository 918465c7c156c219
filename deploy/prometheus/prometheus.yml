# For the compose file, where a service's name resolves to each of its replicas.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml # Beside this file, in /etc/prometheus.

scrape_configs:
  - job_name: graphkiln-front
    dns_sd_configs:
      - { names: [front], type: A, port: 8080 }
  - job_name: graphkiln-worker
    dns_sd_configs:
      - { names: [worker], type: A, port: 8082 }
  - job_name: graphkiln-gpu-worker
    dns_sd_configs:
      - { names: [gpu-worker], type: A, port: 8082 }
  # There is only one, and a fixed target is reported as down when its name no longer resolves.
  - job_name: graphkiln-scheduler
    static_configs:
      - targets: ["scheduler:8787"]
