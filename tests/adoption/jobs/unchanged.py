"""A job with no word of the project in it. It prints what it computed, and its arguments."""

import json
import os
import sys
import tempfile

os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
assert "tensorflow" not in sys.modules

import keras  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402


@tf.function(jit_compile=True)
def prepare(x):
    return tf.tanh(x) * 2 + tf.sin(x)


class Scorer(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(tf.eye(3))

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def score(self, x):
        return tf.nn.softmax(prepare(x) @ self.weights)


keras.utils.set_random_seed(0)
x = np.random.RandomState(0).randn(8, 3).astype(np.float32)
data = tf.data.Dataset.from_tensor_slices(x).batch(4).map(prepare).map(lambda x: (x, x))
model = keras.Sequential([keras.Input([3]), keras.layers.Dense(3, "tanh")])
model.compile("sgd", "mse")
results = [
    *model.fit(data, verbose=0, shuffle=False).history["loss"],
    model.evaluate(data, verbose=0),
]
results += [*model.predict(x, verbose=0).flat, *(scorer := Scorer()).score(x).numpy().flat]
with tempfile.TemporaryDirectory() as folder:
    tf.saved_model.save(scorer, f"{folder}/module")
    model.export(f"{folder}/keras", verbose=False)
    for name in ("module", "keras"):
        with open(f"{folder}/{name}/saved_model.pb", "rb") as saved:
            assert b"XlaLaunch" not in saved.read()
    loaded = tf.saved_model.load(f"{folder}/module")
    results += [*loaded.score(x).numpy().flat]
print(json.dumps({"results": list(map(float, results)), "arguments": sys.argv[1:]}))
sys.exit(7)
