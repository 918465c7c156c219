"""Trains a text classifier whose step has string ops, a lookup table and a summary inside.

`jit_compile=True` refuses such a step. Start `graphkiln serve`, then run this with a directory for
TensorBoard's logs. Set GRAPHKILN_SERVER if the service is not at 127.0.0.1:8081.
"""

import random
import sys

import keras
import tensorflow as tf

import graphkiln_client as kiln

TOPICS = [
    ["clay", "glaze", "wheel", "slip", "bisque", "ceramic"],
    ["flour", "yeast", "dough", "crust", "knead", "crumb"],
    ["tensor", "kernel", "gradient", "layer", "batch", "epoch"],
]
FILLERS = ["the", "a", "with", "and", "some", "more", "of", "then"]
VOCABULARY = [*FILLERS, *(word for words in TOPICS for word in words)]
LENGTH = 8


def batch(size=32):
    labels = [random.randrange(len(TOPICS)) for _ in range(size)]
    sentences = [
        " ".join(random.choices(TOPICS[label] + FILLERS, k=random.randint(4, 10))).capitalize()
        for label in labels
    ]
    return tf.constant(sentences), tf.constant(labels)


def main(log_directory):
    keras.utils.set_random_seed(0)
    ids = tf.range(1, len(VOCABULARY) + 1)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(VOCABULARY, ids), 0)
    model = keras.Sequential(
        [
            keras.layers.Embedding(len(VOCABULARY) + 1, 16),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(32, activation="relu"),
            keras.layers.Dense(len(TOPICS)),
        ]
    )
    optimizer = keras.optimizers.Adam(0.02)
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    writer = tf.summary.create_file_writer(log_directory)

    @kiln.function(wait=True)  # It was @tf.function. So short a job would end before the compile.
    def train_step(sentences, labels):
        words = tf.strings.split(tf.strings.lower(sentences))
        tokens = table.lookup(words.to_tensor(shape=[len(sentences), LENGTH]))
        with tf.GradientTape() as tape:
            loss = loss_of(labels, model(tokens))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        with writer.as_default():
            tf.summary.write("loss", loss, step=tf.cast(optimizer.iterations, tf.int64))
        return loss

    for step in range(101):
        loss = train_step(*batch())
        if step % 20 == 0:
            print(f"step {step}: loss {loss:.3f}")
    writer.flush()
    print(f"calls: {dict(train_step.calls)}")
    if "fallback" not in train_step.calls:
        print(train_step.explain())


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "logs")
