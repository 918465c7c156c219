"""`python -m graphkiln_client` runs unchanged jobs, with a server or with none."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.service.running import PATIENCE_SECONDS, clean_environment, eventually
from tests.support.functions import assert_close

JOBS = Path(__file__).with_name("jobs")
EXAMPLE = Path(__file__).parents[2] / "examples/keras_tickets.py"
AS_A_MODULE = "import runpy; runpy.run_module('graphkiln_client', run_name='__main__')"


def start(*arguments, cwd=None, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = clean_environment(**variables)
    return subprocess.Popen([sys.executable, *arguments], cwd=cwd, env=environment, **pipes)


def finish(job, status=0):
    printed, logged = job.communicate(timeout=PATIENCE_SECONDS)
    assert job.returncode == status, logged
    assert "KilnWarning" not in logged
    return printed, logged


def summary_rows(logged):
    """By function: its calls, those of them that ran compiled, and the rest of its line."""
    rows = [each.split(maxsplit=3) for each in logged.rpartition("Function  ")[2].splitlines()[1:]]
    return {name: (int(calls), int(compiled), rest) for name, calls, compiled, rest in rows}


def test_an_unchanged_job_gives_its_own_results_and_saves_plain_models(server, tmp_path):
    plain = start(JOBS / "unchanged.py", "--wait", "-m")
    ours = start(
        *("-m", "graphkiln_client", "--wait", "--server", server.grpc),
        *("-m", "unchanged", "--wait", "-m"),
        cwd=JOBS,
        XDG_CACHE_HOME=tmp_path,
    )
    (expected, _), (actual, logged) = finish(plain, 7), finish(ours, 7)
    expected, actual = json.loads(expected), json.loads(actual)
    assert actual["arguments"] == expected["arguments"]
    assert_close(np.float32(actual["results"]), np.float32(expected["results"]))
    rows = {name: row[1] for name, row in summary_rows(logged).items()}
    assert rows == {"train_step": 2, "test_step": 2, "predict_step": 1, "score": 1}


def test_jobs_with_no_server_share_a_private_one_that_ends_with_them(no_default_server, tmp_path):
    def through_graphkiln():
        program = no_default_server + AS_A_MODULE
        return start("-c", program, "--wait", EXAMPLE, XDG_CACHE_HOME=tmp_path)

    def services():
        return {
            each
            for job in jobs
            for each in psutil.Process(job.pid).children()
            if "graphkiln.cli.private" in each.cmdline()
        }

    jobs = [through_graphkiln(), through_graphkiln()]
    (service,) = eventually(services)
    expected, _ = finish(start(EXAMPLE))
    for job in jobs:
        printed, logged = finish(job)
        losses = ([float(line.split()[-1]) for line in e.splitlines()] for e in (printed, expected))
        np.testing.assert_allclose(*losses, atol=2e-4)
        assert summary_rows(logged)["train_step"][1] > 0
    assert (
        len([e for e in (tmp_path / "graphkiln/service/v1/executables").rglob("*") if e.is_file()])
        == 1
    )
    eventually(lambda: not service.is_running() or service.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("arguments", "words"), [([], "name a script"), (["gone.py"], "there is no script 'gone.py'")]
)
def test_a_missing_job_is_named(arguments, words):
    assert words in finish(start("-m", "graphkiln_client", *arguments), 2)[1]


def test_only_a_job_that_names_no_server_gets_a_private_one(monkeypatch):
    from graphkiln_client._transport import job_client, private
    from graphkiln_client._transport.endpoint import Endpoint

    monkeypatch.setattr(private, "can_stand_in_for", lambda server: True)
    monkeypatch.delenv("GRAPHKILN_SERVER", raising=False)
    for server, is_private in ((None, True), ("127.0.0.1:8081", False)):
        line = job_client._Line(Endpoint.of(server, "", None, None))
        assert (line.private is not None) == is_private
