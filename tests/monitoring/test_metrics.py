import re
import subprocess
import sys
from types import SimpleNamespace

import pynvml
import pytest
from prometheus_client import CollectorRegistry

from graphkiln.api.metrics import CallMetrics
from graphkiln.errors import JobError
from graphkiln.workers.metrics import TaskMetrics, register_process_metrics
from graphkiln_client.v1 import kiln_pb2
from tests.monitoring import files


@pytest.fixture
def registry():
    return CollectorRegistry()


def values(registry, name):
    """By the sample's label values."""
    return {
        " ".join(sample.labels.values()): sample.value
        for family in registry.collect()
        for sample in family.samples
        if sample.name == f"graphkiln_{name}"
    }


def counted(registry, name):
    return {labels: value for labels, value in values(registry, name).items() if value}


def test_a_rewrite_counts_its_times_and_ops_under_bounded_labels(registry):
    made = kiln_pb2.Compilation(seconds={"lower": 2, "write": 0.5, "mine": 1})
    for name, seconds in (("read", 0.25), ("fold", 1), ("fold", 2), ("mine", 4)):
        made.passes.add(name=name, seconds=seconds)
    made.report.compiled_op_count = 7
    for code in ("string", "string", "guard", "mine"):
        made.report.host_ops.add(node="secret", op="Secret", code=code)
    TaskMetrics(registry).observe_task("rewrite", made.SerializeToString())
    assert counted(registry, "stage_seconds_sum") == {"lower": 2, "write": 0.5, "other": 1}
    assert counted(registry, "pass_seconds_sum") == {"read": 0.25, "fold": 3, "other": 4}
    assert counted(registry, "compiled_ops_total") == {"": 7}
    assert counted(registry, "host_ops_total") == {"string": 2, "guard": 1, "other": 1}
    assert not counted(registry, "xla_compiles_total")


def test_only_tasks_that_make_an_executable_count_as_compiles(registry):
    metrics = TaskMetrics(registry)
    for kind in ("compile", "autotune", "specialize", "print", "stage"):
        metrics.observe_task(kind, b"{}")
    assert values(registry, "xla_compiles_total") == {"": 2}


def test_every_documented_host_reason_starts_at_zero(registry):
    section = (files.ROOT / "docs/reference/reports.md").read_text().split("## Codes")[1]
    cells = re.findall(r"^\| (`.*?) \|", section.split("\n## ")[0], re.MULTILINE)
    documented = re.findall(r"`(\w+)`", " ".join(cells))
    TaskMetrics(registry)
    assert values(registry, "host_ops_total") == dict.fromkeys([*documented, "other"], 0)


def test_the_docs_list_every_metric(registry):
    TaskMetrics(registry)
    CallMetrics(registry)
    docs = (files.ROOT / "docs/reference/monitoring.md").read_text()
    for family in registry.collect():
        suffix = "_total" if family.type == "counter" else ""
        assert f"`{family.name.removeprefix('graphkiln_')}{suffix}`" in docs


def test_calls_are_counted_by_code_and_only_the_servers_faults_are_logged(registry, caplog):
    metrics = CallMetrics(registry)
    for code in ("NOT_FOUND", "UNAVAILABLE", "NOT_FOUND"):
        with pytest.raises(JobError), metrics.observe("grpc", "Compile"):
            raise JobError(code, "Why.")
    assert values(registry, "requests_total") == {
        "grpc Compile NOT_FOUND": 2,
        "grpc Compile UNAVAILABLE": 1,
    }
    assert values(registry, "request_seconds_count") == {"grpc Compile": 3}
    assert caplog.messages == ["Compile over grpc ended with UNAVAILABLE. Why."]


def test_gpu_memory_is_read_at_each_scrape_and_a_lost_gpu_spoils_nothing(registry, monkeypatch):
    memory = SimpleNamespace(used=10, total=80)
    sessions = []

    def handle(uuid):
        if uuid == "GPU-lost":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return memory

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: sessions.append(None))
    monkeypatch.setattr(pynvml, "nvmlShutdown", sessions.pop)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda handle: handle)
    register_process_metrics(registry, ["GPU-lost", "GPU-1"])
    assert values(registry, "gpu_memory_used_bytes") == {"GPU-1": 10}
    memory.used = 30
    assert values(registry, "gpu_memory_used_bytes") == {"GPU-1": 30}
    assert values(registry, "gpu_memory_total_bytes") == {"GPU-1": 80}
    assert not sessions


def test_a_bare_worker_without_a_gpu_serves_metrics_and_logs():
    program = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "fastapi", "pynvml"]))
import prometheus_client, graphkiln.logs
from graphkiln.workers.metrics import register_process_metrics
registry = prometheus_client.CollectorRegistry()
register_process_metrics(registry, [])
print(prometheus_client.generate_latest(registry).decode())
"""
    served = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "graphkiln_process_resident_memory_bytes" in served
    assert "gpu" not in served
