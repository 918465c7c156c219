"""Train steps under graphkiln, beside TensorFlow's own ways to run them.

Each route gets a fresh process with an empty local cache. Their first calls are timed one after
another. The processes then take turns at running steps, so that a noisy moment hits them all.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import training_report
from tests.service.running import clean_environment, running_server

WORKLOADS = ("mlp", "convnet", "transformer", "lstm", "text", "recommender", "large")
SEMANTICS = ("tensorflow", "xla")
ROUNDS, ROUND_SECONDS = 12, 0.15


class Job:
    def __init__(self, stack, workload, wrapper, options, xla_flags=""):
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-m", "benchmarks.job", workload, wrapper, json.dumps(options)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=clean_environment(
                    XDG_CACHE_HOME=cache, TF_XLA_FLAGS=xla_flags, TF_CPP_MIN_LOG_LEVEL=3
                ),
                stderr=subprocess.DEVNULL,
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


def routes(servers, persistent_cache):
    """Yields (name, wrapper, options, TF_XLA_FLAGS). A route's first run warms up the next."""
    jit = {"jit_compile": True}
    persistent = f"--tf_xla_persistent_cache_directory={persistent_cache}"
    yield "plain", "tf", {}, ""
    # Its first call compiles as it would without the cache, and then fills it.
    yield "jit", "tf", jit, persistent
    yield "jit, warm cache", "tf", jit, persistent
    yield "auto-clustering", "tf", {}, "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"
    for semantics, server in servers.items():
        options = {"server": server.grpc, "semantics": semantics, "fallback": False}
        yield f"{semantics}: cold", "kiln", options | {"runtime": "artifact"}, ""
        yield f"{semantics}: warm", "kiln", options | {"runtime": "artifact"}, ""
        yield f"{semantics}: launch", "kiln", options | {"runtime": "launch"}, ""


def measure(workload, servers, only):
    with contextlib.ExitStack() as stack:
        jobs = {}
        for name, *route in routes(servers, stack.enter_context(tempfile.TemporaryDirectory())):
            skipped = workload == "large" and name not in ("jit", "xla: cold", "xla: launch")
            if not skipped and (not only or any(name.endswith(each) for each in only)):
                jobs[name] = Job(stack, workload, *route)
        running = [job for job in jobs.values() if "refused" not in job.figures]
        for _ in range(2 if workload == "large" else ROUNDS):
            for job in running:
                job.run_steps()
        for job in running:
            job.process.stdin.close()
        return {name: job.figures for name, job in jobs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--route", action="append", help="only the routes whose name ends so")
    parser.add_argument("--plot", type=Path, help="a PNG file to draw in; needs matplotlib")
    arguments = parser.parse_args()
    results = {}
    with contextlib.ExitStack() as stack:
        # One service each, since the two settings can share clusters and "cold" must be cold.
        servers = {
            each: stack.enter_context(
                running_server(stack.enter_context(tempfile.TemporaryDirectory()))
            )
            for each in SEMANTICS
        }
        for workload in arguments.workloads or WORKLOADS:
            results[workload] = measure(workload, servers, arguments.route)
            print(workload, json.dumps(results[workload]), file=sys.stderr, flush=True)
    print(training_report.tables(results))
    if arguments.plot:
        training_report.plot(results, arguments.plot)


if __name__ == "__main__":
    main()
