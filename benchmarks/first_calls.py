"""Times a function's first call, tracing included, whatever state the service is in.

Each call has a new process and an empty local cache, and the routes take turns. It also times the
later calls of functions that have nothing worth compiling.
"""

import argparse
import contextlib
import os
import socket
import statistics
import subprocess
import tempfile
import time
import warnings

import numpy as np
import tensorflow as tf

import graphkiln_client as kiln
from benchmarks import workloads
from benchmarks.forks import in_a_new_process
from benchmarks.training_report import table
from tests.service.running import running_server

WORKLOADS = ("mlp", "convnet", "transformer", "lstm", "text")
EXPECTED_WAYS = {"cold": "pending", "dead": "fallback", "frozen": "pending", "warm": "artifact"}


def first_call(workload, options, salt=1.0):
    """Returns the seconds to the end of the trace and to the result, and how the call ran."""
    warnings.simplefilter("ignore", kiln.KilnWarning)
    step, batch = workloads.train_step(workload)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        wrap = kiln.function if "server" in options else tf.function
        function = wrap(lambda *batch: step(*batch) * salt, **options)
        started = time.perf_counter()
        function.get_concrete_function(*batch)
        traced = time.perf_counter()
        try:
            float(function(*batch))
        except tf.errors.InvalidArgumentError:
            return None
        return traced - started, time.perf_counter() - started, list(getattr(function, "calls", ()))


def idle_calls(server):
    """By the kind of arguments, graphkiln's time for a call over plain TensorFlow's."""
    x, ratios = tf.ones([4]), {}
    kinds = {
        "a tensor": ((x,), {}),
        "a NumPy array": ((np.ones(4, np.float32),), {}),
        "a keyword": ((x,), {"scale": 3.0}),
    }
    for kind, (args, kwargs) in kinds.items():
        functions = [
            wrap(lambda x, scale=2.0: x * scale)
            for wrap in (kiln.function(server=server), tf.function)
        ]
        rounds = [[_seconds(each, args, kwargs) for each in functions] for _ in range(150)]
        ratios[kind] = statistics.median(ours / plain for ours, plain in rounds)
    return ratios


def _seconds(function, args, kwargs):
    started = time.perf_counter()
    for _ in range(20):
        function(*args, **kwargs)
    return time.perf_counter() - started


def measure(workload, routes, repeats):
    in_a_new_process(first_call, (workload, routes["warm"] | {"wait": True}))
    runs = {name: [] for name in routes}
    for turn in range(repeats):
        for name, options in routes.items():
            if name == "jit" and turn > 1:  # It is slow, and far from its target.
                continue
            salt = 2.0 + turn if name == "cold" else 1.0
            if run := in_a_new_process(first_call, (workload, options, salt)):
                runs[name].append(run)
                if name in EXPECTED_WAYS and run[2] != [EXPECTED_WAYS[name]]:
                    raise SystemExit(f"{workload}, {name}: the call ran as {run[2]}.")
    return {name: min(each, key=lambda run: run[1]) for name, each in runs.items() if each}


def report(results):
    def row(title, figures):
        known = [each for each in figures if each]
        cells = [f"{each:.2f}" if each else "refused" for each in figures]
        return [title, *cells, f"{statistics.geometric_mean(known):.2f}" if known else ""]

    pairs = [*((each, "plain") for each in EXPECTED_WAYS), ("warm", "jit")]
    rows = [
        row(f"{ours} / {peer}", [peer in e and e[ours][1] / e[peer][1] for e in results.values()])
        for ours, peer in pairs
    ]
    plain = [each["plain"] for each in results.values()]
    rows.append(row("Tracing's share of plain", [trace / whole for trace, whole, _ in plain]))
    rows.append(row("Plain, seconds", [whole for _, whole, _ in plain]))
    return table(["First call", *results, "Geometric mean"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=5, help="the quickest of these counts")
    given = parser.parse_args()
    with contextlib.ExitStack() as stack:
        cold, warm = (
            stack.enter_context(running_server(folder, log=subprocess.DEVNULL))
            for folder in (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        )
        dead, frozen = (stack.enter_context(socket.socket()) for _ in range(2))
        for each in (dead, frozen):
            each.bind(("127.0.0.1", 0))
        frozen.listen(1024)
        routes = {
            "plain": {},
            "jit": {"jit_compile": True},
            "cold": {"server": cold.grpc},
            "dead": {"server": f"127.0.0.1:{dead.getsockname()[1]}"},
            "frozen": {"server": f"127.0.0.1:{frozen.getsockname()[1]}"},
            "warm": {"server": warm.grpc},
        }
        # Paused, so that they take none of the job's cores, as on another machine.
        with cold.frozen_workers():
            results = {
                each: measure(each, routes, given.repeats) for each in given.workloads or WORKLOADS
            }
            print(report(results))
            for kind, ratio in in_a_new_process(idle_calls, (warm.grpc,)).items():
                print(f"With nothing to compile, a call on {kind} takes {ratio:.2f} of plain.")
            cold.process.kill()  # It would finish its queue first.


if __name__ == "__main__":
    main()
