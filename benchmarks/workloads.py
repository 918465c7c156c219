"""Keras models and their train steps, with fixed weights and batches."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def transformer(rng):
    vocabulary, length, width = 1000, 32, 64
    tokens = keras.Input((length,), dtype="int32")
    x = layers.Embedding(vocabulary, width)(tokens)
    for _ in range(4):
        attended = layers.MultiHeadAttention(4, width // 4)(x, x)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(attended))
        fed = layers.Dense(width)(layers.Dense(4 * width, activation="relu")(x))
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(fed))
    model = keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))
    return model, rng.randint(vocabulary, size=(16, length)).astype(np.int32)


MODELS = {"transformer": transformer}


def train_step(name):
    """Returns the Python function of one Adam step, and a batch for it."""
    keras.utils.set_random_seed(0)
    rng = np.random.RandomState(0)
    model, inputs = MODELS[name](rng)
    optimizer = keras.optimizers.Adam()
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def step(inputs, labels):
        with tf.GradientTape() as tape:
            loss = loss_of(labels, model(inputs, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return step, (tf.constant(inputs), tf.constant(rng.randint(10, size=len(inputs)), tf.int32))
