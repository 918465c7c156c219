"""Trains under MirroredStrategy on two logical CPUs, plainly and compiled, and prints both."""

import functools
import json
import sys

import keras
import numpy as np
import tensorflow as tf

import graphkiln_client as kiln

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
tf.config.threading.set_inter_op_parallelism_threads(1)  # a callback that waited would hang
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
X = np.random.RandomState(0).randn(24, 3).astype(np.float32)


def new_model():
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "tanh")])
        model.compile(keras.optimizers.Adam(0.1), "mse")
        model.optimizer.build(model.trainable_variables)
    return model


def train(wrap, outside):
    model = new_model()

    def replica_step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(x) - x)) / 8
        weights = model.trainable_variables
        model.optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    function = wrap((lambda x: strategy.run(replica_step, (x,))) if outside else replica_step)
    for x in strategy.experimental_distribute_dataset(
        tf.data.Dataset.from_tensor_slices(X).batch(8)
    ):
        function(x) if outside else strategy.run(function, (x,))
    return model, function


def fit(options):
    model = new_model()
    steps = options and kiln.keras(model, **options)
    model.fit(X, X, batch_size=8, shuffle=False, verbose=0)
    return model, steps and steps.train


def spread(wrap):
    variables = []
    for device in ("CPU:0", "CPU:1"):
        with tf.device(device):
            variables.append(tf.Variable(X[:3]))
    function = wrap(lambda: [each.assign(variables[0] @ variables[1]) for each in variables])
    function()
    return [each.numpy().tolist() for each in variables], function


def ragged(wrap):
    """New sizes arrive inside a graph, and pass the bound."""
    with tf.device("CPU:1"):
        total = tf.Variable(X[:2])
    bound = {} if wrap is tf.function else {"max_shapes": 1}
    function = wrap(lambda x: total.assign_add(total @ tf.matmul(x, x, transpose_a=True)), **bound)
    outer = tf.function(lambda x: function(x), input_signature=[tf.TensorSpec([None, 3])])
    for count in (1, 2, 1):
        outer(X[:count])
    return {"values": total.numpy().tolist(), "runs": getattr(function, "cluster_runs", None)}


def described(model, function):
    kernel = model.trainable_variables[0].value
    copies = [each.numpy().tolist() for each in strategy.experimental_local_results(kernel)]
    return {"values": copies, "calls": getattr(function, "calls", None)}


results = {}
for runtime in ("plain", "artifact"):
    options = runtime != "plain" and {"server": sys.argv[1], "runtime": runtime, "fallback": False}
    wrap = functools.partial(kiln.function, **options) if options else tf.function
    values, function = spread(wrap)
    results[runtime] = {
        "around run": described(*train(wrap, outside=True)),
        "inside run": described(*train(wrap, outside=False)),
        "fit": described(*fit(options)),
        "ragged": ragged(wrap),
        "spread": {"values": values, "calls": getattr(function, "calls", None)},
    }
print(json.dumps(results))
