"""Keras models and their train steps, with fixed weights and batches."""

import tempfile

import keras
import numpy as np
import tensorflow as tf
from keras import layers

CLASSES = 10


def mlp(rng):
    hidden = [layers.Dense(256, activation="relu") for _ in range(6)]
    model = keras.Sequential([keras.Input((128,)), *hidden, layers.Dense(CLASSES)])
    return model, rng.randn(64, 128).astype(np.float32)


def convnet(rng):
    x = images = keras.Input((32, 32, 3))
    for filters in (16, 32, 64):
        x = layers.BatchNormalization()(layers.Conv2D(filters, 3, padding="same")(x))
        x = layers.MaxPooling2D()(layers.ReLU()(x))
    model = keras.Model(images, layers.Dense(CLASSES)(layers.Flatten()(x)))
    return model, rng.randn(32, 32, 32, 3).astype(np.float32)


def transformer(rng, blocks=4, dropout=0.1):
    vocabulary, length, width = 1000, 32, 64
    tokens = keras.Input((length,), dtype="int32")
    x = layers.Embedding(vocabulary, width)(tokens)
    for _ in range(blocks):
        attended = layers.MultiHeadAttention(4, width // 4)(x, x)
        x = layers.LayerNormalization()(x + layers.Dropout(dropout)(attended))
        fed = layers.Dense(width)(layers.Dense(4 * width, activation="relu")(x))
        x = layers.LayerNormalization()(x + layers.Dropout(dropout)(fed))
    model = keras.Model(tokens, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))
    return model, rng.randint(vocabulary, size=(16, length)).astype(np.int32)


def lstm(rng):
    model = keras.Sequential([keras.Input((40, 32)), layers.LSTM(64), layers.Dense(CLASSES)])
    return model, rng.randn(32, 40, 32).astype(np.float32)


def _tower(x):
    for _ in range(4):
        x = layers.LayerNormalization()(layers.Dense(128, activation="gelu")(x))
    return layers.Dense(CLASSES)(x)


def text(rng):
    """Raw words go through a lookup table."""
    words = [f"word{index}" for index in range(2000)]
    sentences = keras.Input((1,), dtype="string")
    ids = layers.TextVectorization(vocabulary=words, output_sequence_length=24)(sentences)
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(len(words) + 2, 64)(ids))
    batch = [[" ".join(rng.choice(words, rng.randint(5, 30)))] for _ in range(64)]
    return keras.Model(sentences, _tower(pooled)), np.array(batch)


def recommender(rng):
    """Hashed string features; its step also writes summaries."""
    features = keras.Input((4,), dtype="string")
    embedded = layers.Embedding(4096, 32)(layers.Hashing(4096)(features))
    batch = np.char.mod("id%d", rng.randint(10**6, size=(128, 4)))
    return keras.Model(features, _tower(layers.Flatten()(embedded))), batch


MODELS = {each.__name__: each for each in (mlp, convnet, transformer, lstm, text, recommender)}


def train_step(name, **sizes):
    """Returns the Python function of one step, and a batch for it."""
    if name == "large":
        return _large_step()
    keras.utils.set_random_seed(0)
    rng = np.random.RandomState(0)
    model, inputs = MODELS[name](rng, **sizes)
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    logs = tempfile.TemporaryDirectory() if name == "recommender" else None
    writer = logs and tf.summary.create_file_writer(logs.name, max_queue=1000)

    def step(inputs, labels):
        with tf.GradientTape() as tape:
            loss = loss_of(labels, model(inputs, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        if logs:
            with writer.as_default():
                tf.summary.write("loss", loss, step=tf.cast(optimizer.iterations, tf.int64))
        return loss

    labels = rng.randint(CLASSES, size=len(inputs))
    return step, (tf.constant(inputs), tf.constant(labels, tf.int32))


def _large_step():
    """1 GiB of variables, each updated by every step."""
    weights = [tf.Variable(tf.fill([4096, 4096], 1e-4)) for _ in range(16)]

    def step(x):
        with tf.GradientTape() as tape:
            for each in weights:
                x = tf.tanh(x @ each)
            loss = tf.reduce_mean(tf.square(x - 0.5))
        for each, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            each.assign_sub(1e-4 * gradient)
        return loss

    return step, (tf.ones([2, 4096]),)
