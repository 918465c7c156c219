"""An ordinary Keras job. It learns which team a support ticket belongs to, from its words."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

TEAMS = {
    "billing": "invoice refund charge card receipt price tax plan",
    "access": "password login locked token account reset email code",
    "outage": "down slow timeout error crash latency offline broken",
}
FILLER = "the my is not a please help since today again very our"
LENGTH = 12


def tickets(count):
    random = np.random.default_rng(0)
    teams = random.integers(len(TEAMS), size=count)
    choices = [f"{words} {FILLER} {FILLER}".split() for words in TEAMS.values()]
    words = [random.choice(choices[team], LENGTH).tolist() for team in teams]
    return tf.data.Dataset.from_tensor_slices((words, teams)).batch(256, drop_remainder=True)


keras.utils.set_random_seed(0)
vocabulary = " ".join([*TEAMS.values(), FILLER]).split()
words = keras.Input((LENGTH,), dtype="string")
x = layers.Embedding(len(vocabulary) + 1, 128)(layers.StringLookup(vocabulary=vocabulary)(words))
x = layers.GlobalAveragePooling1D()(x)
for _ in range(4):
    x = layers.LayerNormalization()(x + layers.Dense(128, activation="gelu")(x))
model = keras.Model(words, layers.Dense(len(TEAMS), activation="softmax")(x))
model.compile(keras.optimizers.Adam(3e-4), "sparse_categorical_crossentropy", jit_compile=False)
history = model.fit(tickets(25_600), epochs=3, shuffle=False, verbose=0)
for epoch, loss in enumerate(history.history["loss"], 1):
    print(f"epoch {epoch}: loss {loss:.4f}")
