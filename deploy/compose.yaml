# A whole fleet on one Docker host. Run `python -m deploy.make_secrets` first.
# See docs/reference/fleet.md.
name: graphkiln

x-fleet: &fleet
  GRAPHKILN_SCHEDULER: tls://scheduler:8786
  GRAPHKILN_STORE: s3://graphkiln/cache
  GRAPHKILN_DRAIN_SECONDS: "120"
  AWS_ENDPOINT: http://store:8333
  AWS_REGION: us-east-1

x-cluster-tls: &cluster-tls
  GRAPHKILN_CLUSTER_CA: /run/secrets/cluster-ca
  GRAPHKILN_CLUSTER_CERT: /run/secrets/cluster-cert
  GRAPHKILN_CLUSTER_KEY: /run/secrets/cluster-key

x-part: &part
  image: graphkiln:cpu
  # The scheduler, on which the others depend, builds it: builds of one tag clash.
  pull_policy: never
  init: true
  restart: unless-stopped
  stop_grace_period: 130s
  read_only: true
  tmpfs: [/tmp:exec, "/home/graphkiln:uid=10001,gid=10001"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [cluster-ca, cluster-cert, cluster-key]

# Dask's parts tell each other the address that they bind, so each binds its container's own.
x-at-own-address: &at-own-address
  [sh, -c, 'GRAPHKILN_HOST=$$(hostname -i) exec graphkiln "$$@"', graphkiln]

x-worker: &worker
  <<: *part
  entrypoint: *at-own-address
  env_file: secrets/worker-store.env
  environment:
    <<: [*fleet, *cluster-tls]
    GRAPHKILN_WORKERS: "2"
    GRAPHKILN_WORKER_MEMORY: 4GiB
  depends_on: &after-the-rest
    scheduler: { condition: service_healthy }
    store: { condition: service_healthy }
  healthcheck:
    test: python -c "import urllib.request as u; u.urlopen('http://$$(hostname -i):8082/readyz')"
    start_period: 2m

services:
  front:
    <<: *part
    command: [serve]
    env_file: secrets/front-store.env
    environment:
      <<: [*fleet, *cluster-tls]
      GRAPHKILN_TOKENS: /run/secrets/tokens
    secrets: [cluster-ca, cluster-cert, cluster-key, tokens]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]
    depends_on: *after-the-rest
    healthcheck:
      test: python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/readyz')"
      start_period: 2m

  scheduler:
    <<: *part
    pull_policy: build
    build: { context: .., target: cpu }
    entrypoint: *at-own-address
    command: [scheduler]
    environment: *cluster-tls
    healthcheck:
      test: python -c "import urllib.request as u; u.urlopen('http://$$(hostname -i):8787/health')"
      start_period: 1m

  worker:
    <<: *worker
    command: [worker, --gpus, none]
    deploy:
      replicas: 2
      resources:
        limits: { memory: 10G }

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: graphkiln:cuda
    pull_policy: build
    build: { context: .., target: cuda }
    command: [worker, --role, compile, --gpus, required, --workers, "1"]
    deploy:
      resources:
        limits: { memory: 10G }
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  store:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [weed]
    # The master, volume and filer ports ask for no key, so they stay inside the container.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -s3.config=/run/secrets/store-identities
    environment:
      # With more volumes at a time, a write stalls for 15 s while they are made.
      WEED_MASTER_VOLUME_GROWTH_COPY_1: "1"
    secrets: [store-identities]
    volumes: ["store:/data"]
    healthcheck:
      # The first check makes the bucket.
      test: >-
        echo s3.bucket.list | weed shell | grep -q graphkiln ||
        { echo s3.bucket.create -name graphkiln | weed shell; false; }
      start_period: 2m

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana-password
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    secrets: [grafana-password]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro

secrets:
  cluster-ca: { file: secrets/cluster-tls/ca.crt }
  cluster-cert: { file: secrets/cluster-tls/tls.crt }
  cluster-key: { file: secrets/cluster-tls/tls.key }
  grafana-password: { file: secrets/grafana-password }
  store-identities: { file: secrets/store-identities.json }
  tokens: { file: secrets/tokens }

volumes:
  grafana:
  prometheus:
  store:
