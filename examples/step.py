"""A small step that `jit_compile=True` refuses, because it parses text.

Start `graphkiln serve`, then run this. Set GRAPHKILN_SERVER if the service is not at its default.
"""

import tensorflow as tf

import graphkiln_client as kiln

weights = tf.Variable([[0.0], [0.0]])


@kiln.function(wait=True)  # It was @tf.function. Three steps would end before the compile.
def train_step(text, wanted):
    numbers = tf.strings.to_number(text)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((numbers @ weights - wanted) ** 2)
    weights.assign_sub(0.1 * tape.gradient(loss, weights))
    return loss


for step in range(3):
    loss = train_step(tf.constant([["1", "2"], ["2", "0"]]), tf.constant([[4.0], [4.0]]))
    print(f"step {step}: loss {loss:.2f}")
print(train_step.explain())
