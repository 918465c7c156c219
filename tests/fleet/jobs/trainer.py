"""Trains models without a pause, each beside a plain twin, and takes orders on standard input.

`begin WIDTH` adds a model, and is answered after its third step. `finish` is answered when every
model that was added has run compiled, with how each stands; those are then dropped.
"""

import json
import select
import sys
import time

import numpy as np
import tensorflow as tf

import graphkiln_client as kiln


def trainer(width, wrap):
    random = np.random.default_rng(width)
    weights = [tf.Variable(np.float32(random.normal(size=(width, n)) / width)) for n in (width, 1)]

    @wrap
    def step(text, labels):
        features = tf.strings.to_number(text)
        with tf.GradientTape() as tape:
            scores = tf.tanh(features @ weights[0]) @ weights[1]
            loss = tf.reduce_mean(tf.square(scores - labels))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.01 * gradient)

    return step, weights


class Model:
    def __init__(self, width):
        self.step, self.weights = trainer(width, kiln.function(policy="all"))
        self.plain_step, self.plain_weights = trainer(width, tf.function)
        self.random = np.random.default_rng(width)
        self.width = width
        self.seconds = []

    def train(self):
        features = np.float32(self.random.normal(size=(8, self.width)))
        batch = tf.strings.as_string(features), tf.constant(features[:, :1])
        started = time.monotonic()
        self.step(*batch)
        self.seconds.append(time.monotonic() - started)
        self.plain_step(*batch)

    @property
    def has_run_compiled(self):
        return self.step.calls.get("artifact", 0) >= 3

    def standing(self):
        pairs = zip(self.weights, self.plain_weights, strict=True)
        return {
            "calls": self.step.calls,
            "error": max(float(np.abs(ours - plain).max()) for ours, plain in pairs),
            "first_step_seconds": self.seconds[0],
            "longest_later_step_seconds": max(self.seconds[1:]),
        }


def main():
    models, finishing = [], False
    while True:
        if select.select([sys.stdin], [], [], 0.2)[0]:
            match sys.stdin.readline().split():
                case ["begin", width]:
                    models.append(Model(int(width)))
                    for _ in range(3):
                        models[-1].train()
                    print(json.dumps(models[-1].step.calls), flush=True)
                case ["finish"]:
                    finishing = True
                case _:
                    return
        for model in models:
            model.train()
        if finishing and all(model.has_run_compiled for model in models):
            print(json.dumps([model.standing() for model in models]), flush=True)
            models, finishing = [], False


if __name__ == "__main__":
    main()
