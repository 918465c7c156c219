# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: a process is down for five minutes, but not one that restarts or another program
    interval: 1m
    input_series:
      - series: up{job="graphkiln-worker", instance="a"}
        values: 1x9 0x20
      - series: up{job="graphkiln-worker", instance="b"}
        values: 1x17 0 0 1x10
      - series: up{job="other", instance="c"}
        values: 0x30
    alert_rule_test:
      - { alertname: GraphkilnProcessDown, eval_time: 12m, exp_alerts: [] }
      - alertname: GraphkilnProcessDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: warning, job: graphkiln-worker, instance: a }
            exp_annotations:
              summary: graphkiln-worker at a does not answer.

  - name: the last front end goes
    interval: 1m
    input_series:
      - series: graphkiln_requests_total{instance="a"}
        values: 1x2 stale
      - series: graphkiln_requests_total{instance="b"}
        values: 1x10 stale
    alert_rule_test:
      - { alertname: GraphkilnNoFrontEnd, eval_time: 10m, exp_alerts: [] }
      - alertname: GraphkilnNoFrontEnd
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No front end answers.

  - name: the last worker goes; a front end never has any
    interval: 1m
    input_series:
      - series: graphkiln_workers{instance="front"}
        values: 0x30
      - series: graphkiln_workers{instance="worker"}
        values: 2x15 stale
    alert_rule_test:
      - { alertname: GraphkilnNoWorkers, eval_time: 15m, exp_alerts: [] }
      - alertname: GraphkilnNoWorkers
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No worker has loaded, so only cache hits are served.

  - name: faults pass 5% of the fleet's calls; bad requests do not count
    interval: 1m
    input_series:
      - series: graphkiln_requests_total{instance="a", code="OK"}
        values: 0+100x50
      - series: graphkiln_requests_total{instance="a", code="INVALID_ARGUMENT"}
        values: 0+100x50
      - series: graphkiln_requests_total{instance="b", code="UNAVAILABLE"}
        values: 0+5x20 150+50x29
    alert_rule_test:
      - { alertname: GraphkilnServerFaults, eval_time: 20m, exp_alerts: [] }
      - alertname: GraphkilnServerFaults
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Over 5% of calls fail through the service's fault. The logs give the causes.

  - name: lookups become slow; compiles always were
    interval: 1m
    input_series:
      - series: graphkiln_request_seconds_bucket{instance="a", method="Recall", le="1.0"}
        values: 0+100x20 2050+50x29
      - series: graphkiln_request_seconds_bucket{instance="a", method="Recall", le="2.5"}
        values: 0+100x50
      - series: graphkiln_request_seconds_bucket{instance="a", method="Recall", le="+Inf"}
        values: 0+100x50
      - series: graphkiln_request_seconds_bucket{instance="a", method="Compile", le="1.0"}
        values: 0x50
      - series: graphkiln_request_seconds_bucket{instance="a", method="Compile", le="2.5"}
        values: 0+100x50
      - series: graphkiln_request_seconds_bucket{instance="a", method="Compile", le="+Inf"}
        values: 0+100x50
    alert_rule_test:
      - { alertname: GraphkilnSlowFrontEnd, eval_time: 20m, exp_alerts: [] }
      - alertname: GraphkilnSlowFrontEnd
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Lookups at a take over a second. Check its CPU and the store.

  - name: two queues together outgrow the workers
    interval: 1m
    input_series:
      - series: graphkiln_queued_tasks{instance="a"}
        values: 5x50
      - series: graphkiln_queued_tasks{instance="b"}
        values: 0x20 5x30
      - series: graphkiln_workers{instance="c"}
        values: 2x50
    alert_rule_test:
      - { alertname: GraphkilnQueueBacklog, eval_time: 20m, exp_alerts: [] }
      - alertname: GraphkilnQueueBacklog
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over four tasks wait for each worker. Add workers.

  - name: work is turned away steadily, after one burst
    interval: 1m
    input_series:
      - series: graphkiln_rejected_tasks_total
        values: 0 0 50x18 51+1x20
    alert_rule_test:
      - { alertname: GraphkilnQueueFull, eval_time: 8m, exp_alerts: [] }
      - alertname: GraphkilnQueueFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A full queue keeps turning work away. Add workers, or raise --max-queue.

  - name: workers crash; cancelled ones do not count
    interval: 1m
    input_series:
      - series: graphkiln_worker_restarts_total{cause="cancelled"}
        values: 0+5x40
      - series: graphkiln_worker_restarts_total{cause="crash"}
        values: 0 1x19 2+1x20
    alert_rule_test:
      - { alertname: GraphkilnWorkersRestarting, eval_time: 15m, exp_alerts: [] }
      - alertname: GraphkilnWorkersRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, cause: crash }
            exp_annotations:
              summary: Workers keep being replaced, with the cause crash.

  - name: a graph is refused
    interval: 1m
    input_series:
      - series: graphkiln_refused_graphs_total
        values: 3x20 4x10
    alert_rule_test:
      - { alertname: GraphkilnGraphsRefused, eval_time: 20m, exp_alerts: [] }
      - alertname: GraphkilnGraphsRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: info }
            exp_annotations:
              summary: A graph that kept killing workers was refused.

  - name: an entry is damaged; a restart that resets the counter is no damage
    interval: 1m
    input_series:
      - series: graphkiln_corrupt_entries_total
        values: 2x9 0x10 1x10
    alert_rule_test:
      - { alertname: GraphkilnStoreDamaged, eval_time: 20m, exp_alerts: [] }
      - alertname: GraphkilnStoreDamaged
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Cache entries failed their digests. Check the disk, and who can write to the store.

  - name: uploads fail; compiles that fail may have other causes
    interval: 1m
    input_series:
      - series: graphkiln_requests_total{method="Compile", code="UNAVAILABLE"}
        values: 0+5x40
      - series: graphkiln_requests_total{method="UploadBlob", code="UNAVAILABLE"}
        values: 0x20 1+1x20
    alert_rule_test:
      - { alertname: GraphkilnStoreUnavailable, eval_time: 20m, exp_alerts: [] }
      - alertname: GraphkilnStoreUnavailable
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The store cannot be reached, or is full.

  - name: a GPU fills up
    interval: 1m
    input_series:
      - series: graphkiln_gpu_memory_used_bytes{gpu="GPU-1"}
        values: 70x20 79x30
      - series: graphkiln_gpu_memory_total_bytes{gpu="GPU-1"}
        values: 80x50
    alert_rule_test:
      - { alertname: GraphkilnGpuMemoryFull, eval_time: 20m, exp_alerts: [] }
      - alertname: GraphkilnGpuMemoryFull
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, gpu: GPU-1 }
            exp_annotations:
              summary: GPU-1 has no memory left for autotuning.
