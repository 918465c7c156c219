"""A training job for each tenant, as a fleet's load."""

import contextlib
import functools
import itertools
import json
import random
import select
import subprocess
import sys
from pathlib import Path

import httpx

from tests.fleet.running import get
from tests.service.running import PATIENCE_SECONDS, clean_environment
from tests.support.relay import running_relay
from tests.trust.guarded import TOKENS

_SCRIPT = Path(__file__).with_name("jobs") / "trainer.py"


class Training:
    def __init__(self, jobs):
        self._jobs = jobs
        self._widths = itertools.count(16)

    def begin(self):
        """Each job traces a model that nobody has compiled. Returns how its first steps ran."""
        return self._order(f"begin {next(self._widths)}")

    def finish(self):
        """Waits until every model runs compiled, and compares its weights with plain ones."""
        models = [model for job in self._order("finish") for model in job]
        print(*models, sep="\n")
        assert models
        assert all(model["error"] < 1e-5 for model in models)

    def _order(self, line):
        for job in self._jobs:
            print(line, file=job.stdin, flush=True)
        return [_answer_of(job) for job in self._jobs]


def _answer_of(job):
    assert select.select([job.stdout], [], [], PATIENCE_SECONDS)[0], "A job does not answer."
    return json.loads(job.stdout.readline())


def _ready_address(fronts):
    """With none ready, it is that of one which refuses."""
    for front in random.sample(fronts, len(fronts)):
        with contextlib.suppress(httpx.TransportError):
            if front.process.poll() is None and get(front, "/readyz").is_success:
                break
    return front.address


@contextlib.contextmanager
def running_training(fleet):
    with contextlib.ExitStack() as stack:
        relay = stack.enter_context(running_relay(functools.partial(_ready_address, fleet.fronts)))
        jobs = []
        for tenant, token in TOKENS.items():
            environment = clean_environment(
                GRAPHKILN_SERVER=relay.address,
                GRAPHKILN_TOKEN=token,
                XDG_CACHE_HOME=fleet.folder / tenant,
            )
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            job = subprocess.Popen([sys.executable, _SCRIPT], text=True, env=environment, **pipes)
            jobs.append(stack.enter_context(job))
            stack.callback(job.kill)
        yield Training(jobs)
