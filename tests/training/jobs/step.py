"""A small job with a host op between two clusters. It prints how its steps ran and what they gave.

With a count, it forks that many jobs that take their first step together.
"""

import json
import multiprocessing
import os
import sys
import warnings

import numpy as np
import tensorflow as tf

import graphkiln_client as kiln


def run(wrap):
    weights = tf.Variable(np.float32([[0.5, -1], [2, 0.25]]))

    @wrap
    def step(x, rows):
        hidden = tf.tanh(x @ tf.gather(weights, rows))
        hidden = tf.strings.to_number(tf.strings.as_string(hidden, precision=3))
        weights.assign_sub(0.1 * tf.matmul(x, hidden, transpose_a=True))

    for _ in range(3):
        step(tf.eye(2), tf.constant([1, 0]))
    return weights.numpy(), getattr(step, "calls", None)


def job(barrier=None):
    expected, _ = run(tf.function)
    if barrier:
        os.environ["XDG_CACHE_HOME"] += f"/{os.getpid()}"
        barrier.wait()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        actual, calls = run(kiln.function(wait=True))
    return {
        "right": bool(np.allclose(actual, expected, atol=1e-5)),
        "calls": calls,
        "warnings": [str(each.message) for each in caught if each.category is kiln.KilnWarning],
        "tensorflow": tf.__version__,
    }


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(json.dumps(job()))
    else:
        count = int(sys.argv[1])
        context = multiprocessing.get_context("fork")
        with context.Manager() as manager, context.Pool(count) as pool:
            print(json.dumps(pool.map(job, [manager.Barrier(count)] * count, chunksize=1)))
