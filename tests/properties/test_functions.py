"""Random functions give TensorFlow's results, variables and effects, step after step."""

import random

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.pipeline import rewrite
from tests.properties.programs import SHAPE, Program
from tests.support import forms
from tests.support.functions import assert_close, assert_same_steps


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


def check_function(seed, variant=None):
    states = []

    def build():
        state = TracedState()
        states.append(state)

        @tf.autograph.experimental.do_not_convert
        def step(x, y, indices):
            rng = random.Random(seed)
            values = Program(rng, state, indices).run([x, y], rng.randint(4, 16))
            return [values[-1], *rng.sample(values, 2)]

        data = np.random.RandomState(seed)
        calls = [
            (
                *tf.constant(data.randn(2, *SHAPE), tf.float32),
                tf.constant(data.randint(3, size=3), tf.int32),
            )
            for _ in range(3)
        ]
        return step, calls, [*state.variables, state.turn]

    policy = "all" if seed % 4 else "fast"
    if variant:
        (result,) = variant.assert_same_steps(build, policy=policy)
    else:
        (result,) = assert_same_steps(build, rewrite, policy=policy)
    for pair in zip(states[1].logged, states[0].logged, strict=True):
        assert_close(*pair)
    assert "lowering_failed" not in {each.code for each in result.report.host_ops}


@pytest.mark.parametrize("seed", range(40))
def test_a_random_function_behaves_as_before(seed):
    check_function(seed)


@pytest.mark.parametrize(("seed", "variant"), forms.matrix(forms.program_seeds()))
def test_a_random_function_behaves_as_before_in_every_form(seed, variant):
    check_function(seed, variant)
