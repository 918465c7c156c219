"""Checks and times loops under graphkiln, beside plain TensorFlow and `jit_compile=True`.

The routes take turns in one process, so that a noisy moment hits them all. It fails if graphkiln's
results differ from plain TensorFlow's.
"""

import argparse
import os
import runpy
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import graphkiln_client as kiln

ROUNDS, ROUND_SECONDS = 15, 0.05


def results(function, arguments):
    return [each.numpy() for each in tf.nest.flatten(function(*arguments))]


def measure(build, options):
    """Returns each route's median seconds for a call, and how graphkiln's calls ran."""
    wrappers = {
        "plain": tf.function,
        "graphkiln": kiln.function(fallback=False, **options),
        "jit": tf.function(jit_compile=True),
    }
    routes, first = {}, {}
    for name, wrap in wrappers.items():
        function, arguments = build()  # Afresh, since it may update variables.
        try:
            first[name] = results(wrapped := wrap(function), arguments)
            routes[name] = wrapped, arguments
        except (tf.errors.OpError, TypeError, ValueError):
            if name != "jit":
                raise
    for ours, theirs in zip(first["graphkiln"], first["plain"], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4 * (ours.dtype.kind == "f"), atol=1e-4)
    seconds = {name: [] for name in routes}
    for _ in range(ROUNDS):
        for name, route in routes.items():
            began = now = time.perf_counter()
            while now - began < ROUND_SECONDS:
                results(*route)
                seconds[name].append(time.perf_counter() - now)
                now = time.perf_counter()
    ways = ", ".join(routes["graphkiln"][0].calls)
    return {name: statistics.median(each) for name, each in seconds.items()}, ways


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of programs; by default all")
    parser.add_argument("--server", help="a gRPC address; by default GRAPHKILN_SERVER")
    parser.add_argument("--policy", default="fast")
    parser.add_argument(
        "--programs",
        default=Path(__file__).with_name("loop_programs.py"),
        help="a Python file whose CASES maps names to builders",
    )
    given = parser.parse_args()
    cases = runpy.run_path(given.programs)["CASES"]
    print(
        "| Program | Ran as | Plain, ms | `jit_compile`, ms | graphkiln, ms | Of plain | Of jit |"
    )
    print("|---|---|---|---|---|---|---|")
    of_the_best = []
    for name in given.names or cases:
        seconds, ways = measure(cases[name], {"server": given.server, "policy": given.policy})
        ours, plain, jit = seconds["graphkiln"], seconds["plain"], seconds.get("jit")
        times = [f"{each * 1e3:.3g}" if each else "refused" for each in (plain, jit, ours)]
        ratios = [f"{ours / each:.2f}" if each else "" for each in (plain, jit)]
        print("|", " | ".join([name, f"`{ways}`", *times, *ratios]), "|", flush=True)
        of_the_best.append(ours / min(plain, jit or plain))
    print(f"\nGeometric mean, of the better peer: {statistics.geometric_mean(of_the_best):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        main()
