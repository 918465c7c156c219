"""Looks at a training job from the inside, and runs one in a process of its own."""

import contextlib
import json
import subprocess
import sys

from tensorflow.python.eager import context

from tests.service.running import PATIENCE_SECONDS, clean_environment


@contextlib.contextmanager
def executed_ops():
    """Yields a set that ends up with the ops of every graph that TensorFlow ran in the block."""
    ops = set()
    with context.collect_graphs(optimized=True) as graphs:
        yield ops
    ops.update(node.op for graph in graphs for node in graph.node)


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
