"""Runs many programs beside plain TensorFlow, waiting for each. It prints how each ran.

Its arguments are the seeds of the random ones, and `cases` for those of ../shared.
Any difference in a result ends it.
"""

import faulthandler
import functools
import json
import sys
import threading
import warnings

import keras
import numpy as np
import tensorflow as tf

import graphkiln_client as kiln
from tests.properties.functions import RandomFunction
from tests.support import shared
from tests.support.functions import assert_close, assert_steps_agree
from tests.support.sampling import sample

waiting = functools.partial(kiln.function, wait=True)
DEADLINE_SECONDS = 120
X = np.random.RandomState(0).randn(6, 3).astype(np.float32)


def random_function(seed):
    """Another thread reads and updates its variables all the while, and leaves their values."""
    build, is_done = RandomFunction(seed), threading.Event()
    bumps, count = [], tf.Variable(0.0)

    def meddle():
        while not is_done.wait(0.0005):
            for each in build.states[-1].variables:
                assert each.read_value().shape == each.shape
                each.assign_add(tf.zeros_like(each))
            bumps.append(count.assign_add(1.0))

    def wrap(step):
        def counting(*args):
            count.assign_add(1.0)
            return step(*args)

        meddler.start()
        return waiting(counting, policy=build.policy)

    meddler = threading.Thread(target=meddle, daemon=True)
    function, steps = assert_steps_agree(build, wrap)
    assert meddler.is_alive()
    is_done.set()
    meddler.join()
    build.assert_same_log()
    assert count.numpy() == len(bumps) + steps
    return function


def open_shapes():
    inner = waiting(lambda x: tf.tanh(x @ X.T))
    outer = tf.function(lambda x: inner(x), input_signature=[tf.TensorSpec([None, 3])])
    for count in (1, 2, 1):
        assert_close(outer(X[:count]), np.tanh(X[:count] @ X.T))
    return inner


def gradient():
    weights = tf.Variable(X.T)
    function = waiting(lambda x: tf.tanh(x @ weights))
    with tf.GradientTape(persistent=True) as tape:
        results = function(X), tf.tanh(X @ weights)
    assert_close(*(tape.gradient(each, weights) for each in results))
    return function


def sampler():
    def build():
        generator = tf.random.Generator.from_seed(1)

        def walk(x):
            for i in tf.range(5):
                x = tf.tanh(x @ X[:3]) + generator.normal([6, 3]) * tf.gather(X, i)
                x = tf.debugging.check_numerics(x, "walk")
            return x

        return walk, [(tf.constant(X),), (tf.constant(X) * np.nan,)], []

    return assert_steps_agree(build, waiting)[0]


def in_place():
    state = tf.Variable(tf.zeros([32 << 20]))
    function = waiting(lambda x: [state.assign(tf.sin(state) * 2 + x * x), None][1])
    addresses = set()
    for _ in range(3):
        function(tf.constant(0.0))
        addresses.add(state.value()._numpy().ctypes.data)
    assert len(addresses) == 1
    return function


def fit():
    weights = []
    for is_plain in (True, False):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.layers.Dense(8, "relu"), keras.layers.Dense(3)])
        model.compile("adam", "mse", jit_compile=False)
        steps = None if is_plain else kiln.keras(model, wait=True)
        model.fit(X, X, batch_size=4, shuffle=False, verbose=0)
        weights.append(model.get_weights()[0])
    assert_close(*weights)
    return steps.train


def programs():
    wants_cases = "cases" in sys.argv and shared.SHARED.is_dir()
    for name, build in sample(shared.cases().CASES.items()) if wants_cases else ():
        yield name, lambda build=build: assert_steps_agree(build, waiting)[0]
    for seed in filter(str.isdigit, sys.argv[1:]):
        yield f"seed {seed}", lambda seed=seed: random_function(int(seed))
    yield from ((each.__name__, each) for each in (open_shapes, gradient, sampler, in_place, fit))


warnings.simplefilter("error", kiln.KilnWarning)
ran = {}
for name, run in programs():
    faulthandler.dump_traceback_later(DEADLINE_SECONDS, exit=True)
    print(name, file=sys.stderr)
    function = run()
    ran[name] = {"calls": list(function.calls), "runs": list(function.cluster_runs)}
print(json.dumps({"tensorflow": tf.__version__, "jaxlib": "jaxlib" in sys.modules, "ran": ran}))
