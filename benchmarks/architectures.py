"""Times published architectures under `kiln.keras` with its default options, beside its peers.

Each route has a process. Once graphkiln has settled, they take turns at running one step, so that
a noisy moment hits them all. It fails if a settled prediction differs from plain Keras's.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.training_report import table
from tests.service.running import clean_environment, running_server

ROOT = Path(__file__).resolve().parent.parent
MODELS = (
    *("MobileNetV3Small:32:8", "ResNet50:32:8", "VGG16:32:8", "DenseNet121:32:8"),
    *("MobileNetV2:224:2", "EfficientNetB0:224:2", "ResNet50:224:2", "Xception:299:1"),
    "DistilGPT2:16:2",
)
OURS = "graphkiln"
PEERS = ("plain", "jit", "auto-clustering")
FEWEST_ROUNDS, MOST_ROUNDS, SECONDS_EACH = 3, 41, 4
OUT_OF_THE_RUNNING = 1.5
"""A peer that is this much slower than plain runs only the fewest rounds."""


class Job:
    def __init__(self, stack, python, model, route, server):
        is_auto = route == "auto-clustering"
        command = [python, "-m", "benchmarks.architecture_job", *model.split(":"), route, server]
        environment = clean_environment(
            PYTHONPATH=os.pathsep.join(map(str, (ROOT, ROOT / "clients/python"))),
            XDG_CACHE_HOME=stack.enter_context(tempfile.TemporaryDirectory()),
            TF_XLA_FLAGS="--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit" if is_auto else "",
            TF_CPP_MIN_LOG_LEVEL=3,
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))

    def send(self, order, phase):
        print(order, phase, file=self._process.stdin, flush=True)
        return self

    def read(self):
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"This job failed: {self._process.args}")
        return json.loads(line)

    def step(self, phase):
        return self.send("step", phase).read()


def measure(jobs, phase):
    for job in jobs.values():
        job.send("step", phase)
    first = {name: job.read()["result"] for name, job in jobs.items()}
    settled = jobs[OURS].send("settle", phase).read()
    if phase != "train":  # Its routes have by now taken other numbers of steps.
        np.testing.assert_allclose(jobs[OURS].step(phase)["result"], first["plain"], 1e-3, 1e-5)
    seconds = {name: [] for name in (*PEERS, OURS)}
    running = list(seconds)
    for turn in range(MOST_ROUNDS):
        for name in running[:: -1 if turn % 2 else 1]:
            seconds[name].append(jobs[name].step(phase)["seconds"])
        if turn + 1 == FEWEST_ROUNDS:
            limit = OUT_OF_THE_RUNNING * min(seconds["plain"])
            running = [name for name in running if name == OURS or min(seconds[name]) < limit]
        if turn >= 4 * FEWEST_ROUNDS and sum(seconds["plain"]) > SECONDS_EACH:
            break
    ratios = {
        name: statistics.median(a / b for a, b in zip(seconds[OURS], seconds[name], strict=False))
        for name in PEERS
    }
    return {"plain ms": 1000 * statistics.median(seconds["plain"]), **settled, **ratios}


def report(results):
    rows = [
        [
            *name,
            f"`{each['route']}`",
            f"{each['plain ms']:,.0f}",
            *(f"{each[column]:.2f}" for column in PEERS),
        ]
        for name, each in results.items()
    ]
    header = ["Model, size and batch", "Phase", "Route", "Plain, ms", *(f"Of {e}" for e in PEERS)]
    best = statistics.geometric_mean(max(e[peer] for peer in PEERS) for e in results.values())
    plain = [each["plain"] for each in results.values()]
    return (
        f"{table(header, rows)}\n\n"
        f"Of plain: {statistics.geometric_mean(plain):.2f} as a geometric mean, and at worst "
        f"{max(plain):.2f}. Of the best peer for each: {best:.2f}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="NAME:SIZE:BATCH", help=", ".join(MODELS))
    parser.add_argument("--python", default=sys.executable, help="the jobs', with keras-hub")
    given, results = parser.parse_args(), {}
    with (
        tempfile.TemporaryDirectory() as cache,
        running_server(cache, "--tensorflow", given.python, log=subprocess.DEVNULL) as server,
    ):
        for model in given.models or MODELS:
            with contextlib.ExitStack() as stack:
                routes = (*PEERS, OURS)
                jobs = {each: Job(stack, given.python, model, each, server.grpc) for each in routes}
                phases, *_ = (job.read() for job in jobs.values())
                for phase in phases:
                    figures = results[model.replace(":", ", "), phase] = measure(jobs, phase)
                    print(model, phase, json.dumps(figures), file=sys.stderr, flush=True)
    print(report(results))


if __name__ == "__main__":
    main()
