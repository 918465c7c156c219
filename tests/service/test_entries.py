"""Who builds a job's entries, and which entries suit a job."""

import asyncio
import sys

import grpc
import pytest
from prometheus_client import CollectorRegistry

from graphkiln.errors import InvalidInput
from graphkiln.machine.gpus import InstalledGpu
from graphkiln.machine.installations import Installation, find_installations
from graphkiln.service.routes import Mismatch, plan_routes
from graphkiln.settings import Limits
from graphkiln.store.store import Place
from graphkiln.workers.engine import Offer
from graphkiln.workers.local_engine import LocalEngine
from graphkiln.workers.metrics import TaskMetrics
from graphkiln_client._shared.environments import Environment
from graphkiln_client._shared.processor import as_lines
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import counter_step

SM_90 = "cuda:sm_90"
AVX2 = {"system": "Linux", "machine": "x86_64", "flags": "avx avx2 fma sse4_2"}
AVX512 = AVX2 | {"flags": AVX2["flags"] + " avx512f"}


def offer(release, machine, target="cpu", settings=None):
    built = Environment.of(target, release, settings or {}, machine)
    return Offer(target, built.fingerprint, 1, machine.get("card", ""), release)


def route(offers, release, machine, target="cpu", **job):
    job = pb.Job(tensorflow=release, cpu=as_lines(machine), **job)
    (found,) = plan_routes(offers, "tensorflow", [target], job)
    return found


def test_a_job_gets_a_worker_with_its_own_release():
    offers = [offer("2.22.0", AVX2), offer("2.19.1", AVX2)]
    assert route(offers, "2.19.1", AVX2).ahead == offers[1]
    with pytest.raises(Mismatch, match=r"'2.19.0' for cpu \(they have 2.19.1, 2.22.0\)"):
        route(offers, "2.19.0", AVX2)


def test_a_worker_builds_for_no_more_than_the_jobs_cpu_has():
    workers = [offer("2.22.0", AVX512)]
    assert "avx512f" in route(workers, "2.22.0", AVX512).machine.fingerprint
    lowered = Environment.parse(route(workers, "2.22.0", AVX2).machine.fingerprint)
    assert (lowered.settings, "avx512f" in lowered.fingerprint) == (
        {"xla_cpu_max_isa": "AVX2"},
        False,
    )
    with pytest.raises(Mismatch, match="this job runs Linux on aarch64"):
        route(workers, "2.22.0", AVX2 | {"machine": "aarch64"})


def test_a_job_chooses_only_the_settings_that_cannot_touch_the_workers_files():
    workers = [offer("2.22.0", AVX2)]
    chosen = route(workers, "2.22.0", AVX2, settings={"op_determinism": "true"})
    assert "op_determinism" in chosen.machine.fingerprint
    flags = {"xla_cpu_enable_fast_math": "true"}
    with pytest.raises(Mismatch, match="xla_cpu_enable_fast_math unset, and this job has it true"):
        route(workers, "2.22.0", AVX2, settings=flags)
    assert route([offer("2.22.0", AVX2, settings=flags)], "2.22.0", AVX2, settings=flags)


def test_a_gpu_job_prefers_a_worker_with_its_own_card():
    offers = [offer("2.22.0", {"card": card}, SM_90) for card in ("H100", "H200")]
    assert route(offers, "2.22.0", {}, SM_90, card="H200").ahead == offers[1]
    assert route(offers[:1], "2.22.0", {}, SM_90, card="H200").ahead == offers[0]
    with pytest.raises(Mismatch, match="for cuda:sm_80"):
        route(offers, "2.22.0", {}, "cuda:sm_80")


def test_only_a_tensorflow_with_cuda_is_offered_for_a_card(tmp_path):
    async def offers():
        engine = LocalEngine(
            1,
            Place(tmp_path),
            Limits(1, 1),
            TaskMetrics(CollectorRegistry()),
            devices=[InstalledGpu("GPU-0", "H100", SM_90, autotunes=False)],
            installations=[Installation("a", "2.22.0", False), Installation("b", "2.20.0", True)],
        )
        await engine.close()
        return {(e.target, e.tensorflow, e.card) for e in engine.offers if e.tensorflow or e.card}

    assert asyncio.run(offers()) == {
        ("cpu", "2.22.0", ""),
        ("cpu", "2.20.0", ""),
        (SM_90, "2.20.0", "H100"),
    }


def test_a_python_that_cannot_build_entries_is_refused_with_the_cause(tmp_path):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    bare.chmod(0o700)
    causes = {bare: "has no TensorFlow", tmp_path / "gone": "No such file", tmp_path: "denied"}
    for python, cause in causes.items():
        with pytest.raises(InvalidInput, match=cause):
            find_installations([str(python)])


def test_a_released_client_is_told_to_upgrade(server):
    options = pb.CompileOptions(input_format="function_def", layout="stacked")
    with pytest.raises(grpc.RpcError, match="Upgrade graphkiln where the client runs") as refusal:
        server.stub.Compile(pb.CompileRequest(content=counter_step(), options=options))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
