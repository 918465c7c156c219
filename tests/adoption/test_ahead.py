"""After `precompile` in one process, a job elsewhere finds everything."""

import json
import shutil

import pytest
import tensorflow as tf

import graphkiln_client as kiln
from graphkiln_client._runtime import devices
from graphkiln_client._shared import machines
from tests.adoption.test_no_edit import JOBS, finish, start

X = tf.TensorSpec([3, 3])


@pytest.fixture
def step(server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return kiln.function(lambda x: tf.asinh(x @ x), server=server.grpc)


def test_a_job_in_another_directory_causes_no_rewrite_and_no_compile(server, tmp_path):
    machine = tmp_path / "machine.json"
    machine.write_text(finish(start("-m", "graphkiln_client", "--describe-machine"))[0])
    here = {"GRAPHKILN_SERVER": server.grpc, "XDG_CACHE_HOME": tmp_path / "ci"}
    assert json.loads(finish(start(JOBS / "ahead.py", machine, **here))[0]) == [{}, {}]
    tasks = server.metric("graphkiln_task_seconds_count")
    script = shutil.copy(JOBS / "ahead.py", tmp_path / "train.py")
    patient = "import runpy, graphkiln_client._transport.outages as o; o._PROMPT_SECONDS = 9\n"
    job = start(
        *("-c", f"{patient}runpy.run_path({str(script)!r})"),
        **here | {"XDG_CACHE_HOME": tmp_path / "job"},
    )
    assert json.loads(finish(job)[0]) == [{"artifact": 1}, {"artifact": 2}]
    assert server.metric("graphkiln_task_seconds_count") == tasks


@pytest.mark.parametrize(
    ("target", "release", "words"),
    [("cuda:sm_90", tf.__version__, "no worker has"), ("cpu", "2.19.0", "with the same one")],
)
def test_a_machine_that_cannot_be_served_raises(step, tmp_path, target, release, words):
    job = devices.ONLY_CPU.job()
    job.tensorflow = release
    (tmp_path / "machine").write_text(machines.as_json(machines.Machine(target, job)), "utf-16")
    with pytest.raises(kiln.KilnError, match=words):
        step.precompile(X, machine=tmp_path / "machine")


def test_bad_input_is_named(step):
    with pytest.raises(ValueError, match="full shape"):
        step.precompile(tf.TensorSpec([None, 3]))
    with pytest.raises(kiln.KilnError, match="--describe-machine"):
        step.precompile(X, machine=__file__)


def test_for_this_machine_it_fills_the_local_cache_too(step):
    step.precompile(X)
    assert step.calls == {}
    offline = kiln.function(step.python_function, server="unix:/nonexistent", fallback=False)
    offline(tf.eye(3))
    assert offline.calls == {"artifact": 1}
