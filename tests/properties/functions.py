"""Random functions of variables and effects."""

import random

import numpy as np
import tensorflow as tf

from tests.properties.programs import SHAPE, Program
from tests.support.functions import assert_close


class TracedState:
    """tf.function orders the effects by itself."""

    nests = True

    def __init__(self):
        self.variables = [tf.Variable(np.full(SHAPE, 0.1 * i, np.float32)) for i in (1, 2)]
        self.turn = tf.Variable(0, dtype=tf.int64)
        self.logged = []

    def read(self, index):
        return self.variables[index].read_value()

    def update(self, index, kind, value, result):
        getattr(self.variables[index], kind)(value)
        return result

    def log(self, value, result):
        # Only a shared variable orders a host op against a branch or a loop that has variables.
        with tf.control_dependencies([self.turn.assign_add(1)]):
            done = tf.numpy_function(lambda each: self.logged.append(each.copy()), [value], [])
        with tf.control_dependencies([done]):
            self.turn.assign_add(1)
        return result


class RandomFunction:
    """Call it to build the function, for the oracle first."""

    def __init__(self, seed):
        self.seed = seed
        self.policy = "all" if seed % 4 else "fast"
        self.states = []

    def __call__(self):
        state = TracedState()
        self.states.append(state)

        @tf.autograph.experimental.do_not_convert
        def step(x, y, indices):
            rng = random.Random(self.seed)
            values = Program(rng, state, indices).run([x, y], rng.randint(4, 16))
            return [values[-1], *rng.sample(values, 2)]

        data = np.random.RandomState(self.seed)
        calls = [
            (
                *tf.constant(data.randn(2, *SHAPE), tf.float32),
                tf.constant(data.randint(3, size=3), tf.int32),
            )
            for _ in range(3)
        ]
        return step, calls, [*state.variables, state.turn]

    def assert_same_log(self):
        for pair in zip(self.states[1].logged, self.states[0].logged, strict=True):
            assert_close(*pair)
