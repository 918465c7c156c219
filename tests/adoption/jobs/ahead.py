"""Precompiles a function and a Keras model, or with no argument runs them and says how they ran."""

import json
import sys

import keras
import numpy as np
import tensorflow as tf

import graphkiln_client as kiln

is_ahead = len(sys.argv) > 1
for _ in range(0 if is_ahead else 1234):
    tf.constant(1.0) + 1  # It moves the counter by which TensorFlow names what it traces.
weights, scale = tf.Variable(tf.eye(3)), tf.constant([1.0, 2.0, 3.0])


@tf.function
def inner(x):
    return tf.cond(x[0, 0] > 0, lambda: x @ weights * scale, lambda: -x)


@kiln.function(input_signature=[tf.TensorSpec([None, 3])])
def step(x):
    for _ in tf.range(3):
        x = tf.tanh(inner(x))
    return weights.assign_add(tf.matmul(x, x, transpose_a=True))


model = keras.Sequential([keras.Input([4, 4, 2]), keras.layers.Conv2D(2, 1), keras.layers.Dense(2)])
model.compile("adam", "mse")
steps, images = kiln.keras(model), np.ones([6, 4, 4, 2])
if is_ahead:
    before = model.get_weights()
    step.precompile(tf.TensorSpec([5, 3]), machine=sys.argv[1])
    steps.precompile(images, images, batch_size=4, machine=sys.argv[1])
    assert all(map(np.array_equal, model.get_weights(), before))
    assert np.array_equal(weights, np.eye(3))
    assert int(model.optimizer.iterations) == 0
else:
    step(tf.ones([5, 3]))
    model.fit(images, images, batch_size=4, verbose=0)
print(json.dumps([step.calls, steps.train.calls]))
