"""The metrics of tasks, workers and the cache. Known labels start at zero.

Each process serves its own and counts what happens in it, so that sums over a fleet are right.
"""

from collections import Counter as Tally
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from graphkiln.machine.gpus import GpuMemory
from graphkiln.pass_list import PASSES
from graphkiln.proofs.outcomes import OUTCOMES
from graphkiln.tasks.compile import AutotuneCluster, BuildEntry, CompileCluster
from graphkiln.tasks.inspect import ExtractFunction, InspectFunction, MakeStage
from graphkiln.tasks.rewrite import PrintGraph, RewriteGraph, SpecializeCluster
from graphkiln.workers.process import FAULT_CAUSES
from graphkiln_client.v1 import kiln_pb2

SECONDS_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)

_HOST_REASONS = (
    *("control_flow", "device", "differs", "dtype", "dynamic_constant", "dynamic_shape", "feed"),
    *("guard", "hoisted", "initializer", "invalid_shapes", "lowering_failed", "marked"),
    *("collective", "miscompiled"),
    *("no_kernel", "reference", "reserve_space", "resource", "slower", "string", "tensor_list"),
    *("too_small", "unknown_op"),
)
_PASSES = ("read", *PASSES)
_STAGES = ("read", *dict.fromkeys(each.stage for each in PASSES.values()), "lower", "write", "draw")
_OTHER = "other"
_COMPILES = (CompileCluster, AutotuneCluster, BuildEntry)
_TASK_KINDS = [
    each.kind
    for each in (
        *_COMPILES,
        RewriteGraph,
        SpecializeCluster,
        PrintGraph,
        InspectFunction,
        MakeStage,
        ExtractFunction,
    )
]


def register_process_metrics(registry: CollectorRegistry, gpus: Sequence[str] = ()) -> None:
    """`gpus` has the UUID of each device that this process's workers compile on."""
    ProcessCollector(namespace="graphkiln", registry=registry)
    if gpus:
        registry.register(GpuMemory(gpus))


class TaskMetrics:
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
        self.proofs = counter("proofs", "Executables tested before they are served.", "outcome")
        self.autotune_failures = counter("autotune_failures", "Compiles that failed on a GPU.")
        self.cache_lookups = counter("cache_lookups", "Cache lookups.", "cache", "result")
        self.compile_seconds_saved = counter("compile_seconds_saved", "Work that hits spared.")
        self.corrupt_entries = counter("corrupt_entries", "Cache entries found damaged.")
        self.rejected_tasks = counter("rejected_tasks", "Tasks that a full queue turned away.")
        self.task_retries = counter("task_retries", "Tasks run again after a worker was lost.")
        self.refused_graphs = counter("refused_graphs", "Refusals of work that kills workers.")
        self.compiled_ops = counter("compiled_ops", "Ops that rewrites put into clusters.")
        self.host_ops = counter("host_ops", "Ops that rewrites left on the host.", "reason")
        self.worker_restarts = counter("worker_restarts", "Workers replaced.", "cause")
        self.workers = gauge("workers", "Workers that have started.")
        self.queued_tasks = gauge("queued_tasks", "Tasks that wait for a worker.")
        self.running_tasks = gauge("running_tasks", "Tasks that a worker is running.")
        self.store_bytes = gauge("store_bytes", "The size of the cache.")
        self.queue_seconds = seconds("queue_seconds", "A task's wait for a worker.")
        self.task_seconds = seconds("task_seconds", "A task's time in a worker.", "kind")
        self.stage_seconds = seconds("stage_seconds", "The time in a rewrite's stages.", "stage")
        self.pass_seconds = seconds("pass_seconds", "The time in a rewrite's passes.", "pass")

        for cache in ("request", "specialization", "executable", "function"):
            for result in ("hit", "miss", "shared"):
                self.cache_lookups.labels(cache, result)
        for cause in (*FAULT_CAUSES, "cancelled", "recycled", "gpu"):
            self.worker_restarts.labels(cause)
        for outcome in OUTCOMES:
            self.proofs.labels(outcome)
        for kind in _TASK_KINDS:
            self.task_seconds.labels(kind)
        for stage in _STAGES:
            self.stage_seconds.labels(stage)
        for name in _PASSES:
            self.pass_seconds.labels(name)
        for reason in (*_HOST_REASONS, _OTHER):
            self.host_ops.labels(reason)

    def observe_task(self, kind: str, record: bytes) -> None:
        """Counts what a task made. It is for one that really ran, and succeeded."""
        if kind in (each.kind for each in _COMPILES):
            self.xla_compiles.inc()
        elif kind == RewriteGraph.kind:
            self._observe_rewrite(kiln_pb2.Compilation.FromString(record))

    def _observe_rewrite(self, made: kiln_pb2.Compilation) -> None:
        for stage, seconds in made.seconds.items():
            self.stage_seconds.labels(_among(_STAGES, stage)).observe(seconds)
        for run in made.passes:
            self.pass_seconds.labels(_among(_PASSES, run.name)).observe(run.seconds)
        self.compiled_ops.inc(made.report.compiled_op_count)
        for code, count in Tally(op.code for op in made.report.host_ops).items():
            self.host_ops.labels(_among(_HOST_REASONS, code)).inc(count)


def _among(known: Sequence[str], label: str) -> str:
    return label if label in known else _OTHER
