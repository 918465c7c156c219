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
TINY_HOST_LOOPS = ("growing_tensor_array", "unbounded_while_gradient")


def test_mirrored_replicas_train_as_in_plain_tensorflow(server):
    results = result_of(start_job(JOBS / "mirrored.py", server.grpc))
    for name, expected in results["plain"].items():
        actual = results["artifact"][name]
        assert name == "ragged" or next(iter(actual["calls"])) == "artifact", name
        assert len(actual["values"]) == 2
        assert_close(np.float32(actual["values"]), np.float32(expected["values"]))
    assert results["artifact"]["ragged"]["runs"] == {"artifact": 2, "uncompiled": 1}


def test_many_jobs_compile_each_cluster_once_and_a_restart_needs_no_service(tmp_path):
    with running_server(tmp_path / "service") as server:
        results = result_of(start_job(JOBS / "step.py", 6, GRAPHKILN_SERVER=server.grpc))
        assert server.metric("graphkiln_xla_compiles_total") == 2
    assert [(each["right"], each["calls"]) for each in results] == [(True, {"artifact": 3})] * 6
    cache = next(Path(os.environ["XDG_CACHE_HOME"]).glob("[0-9]*"))
    again = result_of(
        start_job(JOBS / "step.py", GRAPHKILN_SERVER=server.grpc, XDG_CACHE_HOME=cache)
    )
    assert (again["right"], again["calls"], again["warnings"]) == (True, {"artifact": 3}, [])


def assert_programs_compile_nothing(server, dumps, seeds, python=sys.executable, **variables):
    job = start_job(
        JOBS / "programs.py",
        *seeds,
        python=python,
        GRAPHKILN_SERVER=server.grpc,
        PYTHONPATH=ROOT,
        XLA_FLAGS=f"--xla_dump_to={dumps}",
        **variables,
    )
    result = result_of(job)
    for name, ran in result["ran"].items():
        may_lose = name.startswith(("seed ", *TINY_HOST_LOOPS))
        is_idle = may_lose and ran == {"calls": ["uncompiled"], "runs": []}
        assert is_idle or ran["runs"] == ["artifact"], name
        # Later calls may be plain TensorFlow's turn to be timed.
        assert is_idle or ran["calls"][0] in ("artifact", "traced"), name
    assert compiled_in(dumps) == []
    return result


def compiled_in(dumps):
    return sorted(each.name for each in dumps.glob("*before_optimizations*"))


def test_programs_are_right_and_the_job_compiles_nothing(server, tmp_path):
    assert_programs_compile_nothing(server, tmp_path / "dumps", ["cases", 0, 2])


def test_the_same_through_the_device_api_that_a_gpu_uses(server, tmp_path):
    flags = "--tf_xla_use_device_api=true"
    assert_programs_compile_nothing(server, tmp_path / "dumps", [1], TF_XLA_FLAGS=flags)


@pytest.fixture(scope="module")
def older_python(tmp_path_factory):
    """A job's environment, with the client's base install."""
    if sys.version_info >= (3, 13):
        pytest.skip("TensorFlow 2.19 needs an older Python")
    folder = tmp_path_factory.mktemp("older")

    def uv(*arguments):
        subprocess.run([os.environ.get("UV", "uv"), *arguments], check=True, cwd=folder)

    python = folder / "job/bin/python"
    uv("venv", "--quiet", "--python", sys.executable, "job")
    packages = ("tensorflow-cpu==2.19.*", "tf-keras==2.19.*", "pytest")
    overrides = folder / "overrides.txt"
    overrides.write_text("tensorflow; python_version < '3'")  # which tf-keras would bring too
    uv("pip", "install", "-q", "--python", python, "--overrides", overrides, ROOT, *packages)
    return python


def test_a_job_on_tensorflow_2_19_with_a_matching_worker(older_python, tmp_path):
    with running_server(tmp_path / "service", "--tensorflow", older_python) as server:
        result = assert_programs_compile_nothing(server, tmp_path / "dumps", [3], older_python)
        listed = server.rest.get("/v1/targets").json()["targets"]
        keras_2 = result_of(
            start_job(JOBS / "keras_2.py", python=older_python, GRAPHKILN_SERVER=server.grpc)
        )
    assert (result["tensorflow"][:5], result["jaxlib"]) == ("2.19.", False)
    assert result["tensorflow"] in [each["tensorflow"] for each in listed]
    assert keras_2 == {"right": True, "calls": [{"artifact": 3}] * 3 + [{"artifact": 2}] * 3}


def test_and_without_one(server, older_python, tmp_path):
    dumps = f"--xla_dump_to={tmp_path}"
    result = result_of(
        start_job(
            JOBS / "step.py", python=older_python, GRAPHKILN_SERVER=server.grpc, XLA_FLAGS=dumps
        )
    )
    assert (result["right"], result["calls"]) == (True, {"launch": 3})
    (warning,) = result["warnings"]
    assert "no worker has TensorFlow '2.19." in warning
    assert len(compiled_in(tmp_path)) == 2
