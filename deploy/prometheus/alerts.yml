groups:
  - name: graphkiln
    rules:
      - alert: GraphkilnProcessDown
        expr: up{job=~"graphkiln.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer."

      # A replica that has gone leaves service discovery, and so has no `up` to be 0.
      - alert: GraphkilnNoFrontEnd
        expr: absent(graphkiln_requests_total)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No front end answers.

      - alert: GraphkilnNoWorkers
        expr: sum(graphkiln_workers) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker has loaded, so only cache hits are served.

      - alert: GraphkilnServerFaults
        expr: |
          sum(rate(graphkiln_requests_total{code=~"INTERNAL|UNAVAILABLE|DEADLINE_EXCEEDED"}[5m]))
            / sum(rate(graphkiln_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Over 5% of calls fail through the service's fault. The logs give the causes.

      # Only calls that never wait for a worker: a slow compile is no fault.
      - alert: GraphkilnSlowFrontEnd
        expr: |
          histogram_quantile(0.99, sum by (le, instance) (rate(
            graphkiln_request_seconds_bucket{method=~"GetCompilation|Recall|ListTargets|ListPasses"}[5m]
          ))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Lookups at {{ $labels.instance }} take over a second. Check its CPU and the store."

      - alert: GraphkilnQueueBacklog
        expr: sum(graphkiln_queued_tasks) > 4 * sum(graphkiln_workers)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over four tasks wait for each worker. Add workers.

      - alert: GraphkilnQueueFull
        expr: sum(rate(graphkiln_rejected_tasks_total[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A full queue keeps turning work away. Add workers, or raise --max-queue.

      - alert: GraphkilnWorkersRestarting
        expr: |
          sum by (cause) (
            increase(graphkiln_worker_restarts_total{cause!~"cancelled|recycled"}[15m])
          ) > 5
        labels: { severity: warning }
        annotations:
          summary: "Workers keep being replaced, with the cause {{ $labels.cause }}."

      - alert: GraphkilnGraphsRefused
        expr: sum(increase(graphkiln_refused_graphs_total[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: A graph that kept killing workers was refused.

      - alert: GraphkilnStoreDamaged
        expr: sum(increase(graphkiln_corrupt_entries_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Cache entries failed their digests. Check the disk, and who can write to the store.

      # These calls need nothing but the store.
      - alert: GraphkilnStoreUnavailable
        expr: |
          sum(rate(graphkiln_requests_total{
            method=~"UploadBlob|DownloadBlob|GetCompilation", code="UNAVAILABLE"
          }[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The store cannot be reached, or is full.

      - alert: GraphkilnGpuMemoryFull
        expr: |
          max by (gpu) (graphkiln_gpu_memory_used_bytes / graphkiln_gpu_memory_total_bytes) > 0.95
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.gpu }} has no memory left for autotuning."
