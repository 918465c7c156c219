"""One training job in a process of its own, which runs steps when the benchmark asks it to."""

import json
import resource
import sys
import time

import tensorflow as tf

import graphkiln_client as kiln
from benchmarks import workloads


def timed(action):
    started = time.perf_counter()
    result = action()
    return time.perf_counter() - started, result


def answer(**figures):
    print(json.dumps(figures), flush=True)


def main(workload, wrapper, options):
    step, batch = workloads.train_step(workload)
    function = {"tf": tf.function, "kiln": kiln.function}[wrapper](step, **json.loads(options))
    trace, _ = timed(lambda: function.get_concrete_function(*batch))
    try:
        first, loss = timed(lambda: float(function(*batch)))
    except tf.errors.InvalidArgumentError:
        return answer(refused=True)
    ways = list(getattr(function, "calls", ()))
    answer(
        trace=trace,
        first=first,
        start=trace + first,
        # The later ones depend on the updates too.
        losses=[loss, float(function(*batch)), float(function(*batch))],
        ways=ways,
        device="GPU" if tf.config.list_logical_devices("GPU") else "CPU",
    )
    for line in sys.stdin:
        until, steps = time.perf_counter() + float(line), []
        while len(steps) < 3 or time.perf_counter() < until:
            steps.append(timed(lambda: float(function(*batch)))[0])
        answer(steps=steps, memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
