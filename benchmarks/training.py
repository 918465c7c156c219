"""Checks and times train steps under graphkiln, beside TensorFlow's own ways to run them.

Each route gets a fresh process with an empty local cache. Their first calls are timed one after
another. The processes then take turns at running steps, so that a noisy moment hits them all.
It fails if a loss differs from plain TensorFlow's, or if a job did not load its executables.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import training_report
from graphkiln.proofs.outcomes import OUTCOMES
from tests.service.running import clean_environment, running_server

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ("mlp", "convnet", "transformer", "lstm", "text", "recommender", "large")
ROUNDS, ROUND_SECONDS = 12, 0.15
# A GPU multiplies float32 matrices with 10 bits of mantissa, under TensorFlow too.
TOLERANCES = {"CPU": 1e-3, "GPU": 2e-2}


class Job:
    def __init__(self, stack, python, workload, wrapper, options, xla_flags=""):
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        self.process = stack.enter_context(
            subprocess.Popen(
                [python, "-m", "benchmarks.job", workload, wrapper, json.dumps(options)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=clean_environment(
                    PYTHONPATH=os.pathsep.join(map(str, (ROOT, ROOT / "clients/python"))),
                    XDG_CACHE_HOME=cache,
                    TF_XLA_FLAGS=xla_flags,
                    TF_CPP_MIN_LOG_LEVEL=3,
                    TF_FORCE_GPU_ALLOW_GROWTH="true",
                ),
            )
        )
        self.figures = self._read()
        self.steps = []

    def run_steps(self):
        print(ROUND_SECONDS, file=self.process.stdin, flush=True)
        answer = self._read()
        self.steps += answer["steps"]
        self.figures |= {"step": statistics.median(self.steps), "memory": answer["memory"]}

    def _read(self):
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit(f"This job failed: {self.process.args}")
        return json.loads(line)


def routes(server):
    """By name: the wrapper, its options and TF_XLA_FLAGS. `cold` warms the service up."""
    options = {"server": server.grpc, "fallback": False}
    return {
        "plain": ("tf", {}),
        "jit": ("tf", {"jit_compile": True}),
        "auto-clustering": ("tf", {}, "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"),
        "cold": ("kiln", options),
        "warm": ("kiln", options),
        "launch": ("kiln", options | {"runtime": "launch"}),
    }


def measure(python, workload, server, only):
    with contextlib.ExitStack() as stack:
        only = only or (("jit", "cold", "warm") if workload == "large" else routes(server))
        jobs = {
            name: Job(stack, python, workload, *route)
            for name, route in routes(server).items()
            if name in only
        }
        running = [job for job in jobs.values() if "refused" not in job.figures]
        for _ in range(2 if workload == "large" else ROUNDS):
            for job in running:
                job.run_steps()
        for job in running:
            job.process.stdin.close()
        return {name: job.figures for name, job in jobs.items()}


def faults(workload, figures):
    for name in {"cold", "warm", "launch"} & figures.keys():
        ours = figures[name]
        if ours["ways"] != ["launch" if name == "launch" else "artifact"]:
            yield f"{workload}, {name}: its calls ran as {ours['ways']}."
        expected = figures.get("plain", {}).get("losses", ())
        pairs = zip(ours["losses"], expected, strict=False)
        if not all(math.isclose(*each, rel_tol=TOLERANCES[ours["device"]]) for each in pairs):
            yield f"{workload}, {name}: the losses are {ours['losses']}, not {expected}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--route", action="append", help="only these routes")
    parser.add_argument("--python", default=sys.executable, help="the jobs', with their TensorFlow")
    parser.add_argument("--plot", type=Path, help="a PNG file to draw in; needs matplotlib")
    arguments = parser.parse_args()
    results = {}
    with (
        tempfile.TemporaryDirectory() as cache,
        running_server(cache, "--tensorflow", arguments.python, log=subprocess.DEVNULL) as server,
    ):
        for workload in arguments.workloads or WORKLOADS:
            results[workload] = measure(arguments.python, workload, server, arguments.route)
            print(workload, json.dumps(results[workload]), file=sys.stderr, flush=True)
        proofs = {each: server.metric("graphkiln_proofs_total", outcome=each) for each in OUTCOMES}
    print(training_report.tables(results))
    print("Proofs:", ", ".join(f"{count:.0f} {outcome}" for outcome, count in proofs.items()))
    if arguments.plot:
        training_report.plot(results, arguments.plot)
    sys.exit("\n".join(fault for each in results.items() for fault in faults(*each)) or None)


if __name__ == "__main__":
    main()
