"""Runs a training job in a process of its own."""

import json
import subprocess
import sys

from tests.service.running import PATIENCE_SECONDS, clean_environment


def start_job(script, *args, python=sys.executable, **variables):
    return subprocess.Popen(
        [python, script, *map(str, args)],
        stdout=subprocess.PIPE,
        text=True,
        env=clean_environment(**variables),
    )


def result_of(job):
    """The JSON on the last line that the job printed."""
    printed, _ = job.communicate(timeout=PATIENCE_SECONDS)
    assert job.returncode == 0, printed
    return json.loads(printed.splitlines()[-1])
