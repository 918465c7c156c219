"""The `lazy` and `functions` forms give the original's results on stock TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.pipeline import rewrite
from tests.support.functions import assert_close, assert_same_steps
from tests.support.graphs import graph_of, rewritten, session

v1 = tf.compat.v1

# A lazy cluster compiles for its first shape, and falls back once for each new one.
SIZES = (2, 3, 3)


@pytest.fixture(params=["lazy", "functions"])
def form(request):
    return request.param


def through_host(x):
    return x + tf.strings.to_number(tf.as_string(tf.reduce_sum(x)))


def branches_and_a_loop(x, taken, count):
    def turn(i, x):
        bump = count.assign_add(1.0)
        with tf.control_dependencies([bump]):
            return i + 1, through_host(tf.tanh(x)) * 0.5

    def loop():
        return tf.while_loop(lambda i, _: i < 3, turn, (0, x * 2.0))[1]

    return tf.cond(taken, loop, lambda: through_host(x * x) - 1.0) + 1.0


@pytest.mark.parametrize("functional", [True, False])
def test_control_flow_in_a_session(form, functional):
    def build():
        count = v1.get_variable("count", initializer=0.0, use_resource=True)
        x, taken = v1.placeholder(tf.float32, [None], "x"), v1.placeholder(tf.bool, [], "taken")
        tf.identity(branches_and_a_loop(x, taken, count), "y")
        tf.identity(count, "total")

    original = graph_of(build, functional)
    result = rewritten(original, form=form, fetches=("y", "total"), keep=("count/Assign",))
    assert len(result.report.clusters) > 3
    with session(result.graph) as run, session(original) as expected:
        run("count/Assign"), expected("count/Assign")
        for size in SIZES:
            for taken in (True, False):
                feeds = {"x:0": np.arange(size), "taken:0": taken}
                assert_close(run("y:0", feeds), expected("y:0", feeds))
        assert run("total:0") == 3 * len(SIZES)


def test_control_flow_in_a_function(form):
    def build():
        count = tf.Variable(0.0)
        signature = [tf.TensorSpec([None]), tf.TensorSpec([], tf.bool)]
        inner = tf.function(lambda x, p: branches_and_a_loop(x, p, count), signature)
        calls = [(tf.range(float(n)), tf.constant(p)) for n in SIZES for p in (True, False)]
        return (lambda x, taken: inner(x, taken)), calls, [count]

    results = assert_same_steps(build, rewrite, form=form, policy="all", targets=())
    assert all(len(each.report.clusters) > 3 for each in results)
