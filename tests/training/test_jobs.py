"""Whole jobs, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.service.running import running_server
from tests.support.functions import assert_close
from tests.support.jobs import result_of, start_job

JOBS = Path(__file__).with_name("jobs")
ROOT = Path(__file__).parents[2]


def test_mirrored_replicas_train_as_in_plain_tensorflow(server):
    results = result_of(start_job(JOBS / "mirrored.py", server.grpc))
    for runtime in ("artifact", "launch"):
        for name, expected in results["plain"].items():
            actual = results[runtime][name]
            assert name == "ragged" or list(actual["calls"]) == [runtime], name
            assert len(actual["values"]) == 2
            assert_close(np.float32(actual["values"]), np.float32(expected["values"]))
    assert results["artifact"]["ragged"]["runs"] == {"artifact": 2, "uncompiled": 1}


def test_sixteen_jobs_compile_each_cluster_once_and_a_restart_needs_no_service(tmp_path):
    with running_server(tmp_path / "service") as server:
        results = result_of(
            start_job(JOBS / "step.py", 16, RUNTIME="artifact", GRAPHKILN_SERVER=server.grpc)
        )
        assert server.metric("graphkiln_xla_compiles_total") == 2
    assert [(each["right"], each["calls"]) for each in results] == [(True, {"artifact": 3})] * 16
    cache = next(Path(os.environ["XDG_CACHE_HOME"]).glob("[0-9]*"))
    again = result_of(
        start_job(
            JOBS / "step.py", GRAPHKILN_SERVER=server.grpc, XDG_CACHE_HOME=cache, RUNTIME="artifact"
        )
    )
    assert (again["right"], again["calls"], again["warnings"]) == (True, {"artifact": 3}, [])


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="TensorFlow 2.19 needs an older Python")
def test_the_client_alone_runs_the_launch_form_beside_tensorflow_2_19(server, tmp_path):
    def uv(*arguments):
        subprocess.run([os.environ.get("UV", "uv"), *arguments], check=True, cwd=tmp_path)

    python = tmp_path / "job/bin/python"
    uv("venv", "--quiet", "--python", sys.executable, "job")
    uv("pip", "install", "--quiet", "--python", python, ROOT, "tensorflow-cpu==2.19.*")
    result = result_of(start_job(JOBS / "step.py", python=python, GRAPHKILN_SERVER=server.grpc))
    assert result["tensorflow"].startswith("2.19.")
    assert (result["right"], result["calls"], result["warnings"]) == (True, {"launch": 3}, [])
