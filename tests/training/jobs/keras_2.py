"""Fits, evaluates and predicts with a Keras 2 model, plainly and through graphkiln."""

import json

import numpy as np
import tf_keras as keras

import graphkiln_client as kiln

X = np.random.RandomState(0).randn(10, 3).astype(np.float32)


def run(is_plain, count):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(3)])
    model.compile("adam", "mse", steps_per_execution=count)
    steps = None if is_plain else kiln.keras(model, fallback=False, policy="all")
    model.fit(X, X, batch_size=4, shuffle=False, verbose=0)
    loss = model.evaluate(X, X, batch_size=4, verbose=0)
    return steps, [loss, *model.predict(X, batch_size=4, verbose=0).flat]


right, calls = True, []
for count in (1, 2):
    (_, expected), (steps, actual) = run(True, count), run(False, count)
    right &= bool(np.allclose(actual, expected, atol=1e-5))
    calls += [each.calls for each in (steps.train, steps.test, steps.predict)]
print(json.dumps({"right": right, "calls": calls}))
