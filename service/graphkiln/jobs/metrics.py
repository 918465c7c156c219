"""The metrics of jobs, workers and the cache. Known labels start at zero."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from graphkiln.jobs import tasks
from graphkiln.jobs.worker import FAULT_CAUSES

SECONDS_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)


class JobMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "graphkiln", registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, (), "graphkiln", registry=registry)

        def seconds(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(
                name, meaning, labels, "graphkiln", registry=registry, buckets=SECONDS_BUCKETS
            )

        self.xla_compiles = counter("xla_compiles", "Executables that XLA compiled.")
        self.compile_failures = counter("compile_failures", "Executables that could not be made.")
        self.autotune_failures = counter("autotune_failures", "Compiles that failed on a GPU.")
        self.cache_lookups = counter("cache_lookups", "Cache lookups.", "cache", "result")
        self.worker_restarts = counter("worker_restarts", "Workers replaced.", "cause")
        self.workers = gauge("workers", "Workers that have started.")
        self.queued_tasks = gauge("queued_tasks", "Tasks that wait for a worker.")
        self.running_tasks = gauge("running_tasks", "Tasks that a worker is running.")
        self.store_bytes = gauge("store_bytes", "The size of the cache.")
        self.queue_seconds = seconds("queue_seconds", "A task's wait for a worker.")
        self.task_seconds = seconds("task_seconds", "A task's time in a worker.", "kind")
        self.stage_seconds = seconds("stage_seconds", "The time in a rewrite's stages.", "stage")

        for cache in ("request", "specialization", "executable", "function"):
            for result in ("hit", "miss", "shared"):
                self.cache_lookups.labels(cache, result)
        for cause in (*FAULT_CAUSES, "cancelled", "recycled", "gpu"):
            self.worker_restarts.labels(cause)
        for kind in tasks.KINDS:
            self.task_seconds.labels(kind)
