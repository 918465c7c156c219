"""The automatic pipeline keeps what changes from step to step out of a cluster's constants."""

import numpy as np
import pytest
import tensorflow as tf

from tests.passes import pictures
from tests.support.functions import assert_close
from tests.support.graphs import graph_of, rewritten, session

v1 = tf.compat.v1
TABLE = np.arange(24, dtype=np.float32).reshape(6, 4) / 24


def constants(result):
    clusters = result.report.clusters
    return [arg.name for each in clusters for arg in each.arguments if arg.kind == "constant"]


def compiled(result):
    return {node for each in result.report.clusters for node in each.nodes}


def test_a_small_constant_is_copied_into_each_cluster():
    result = pictures.run("""
        x = Placeholder(float32[2]); k = Const(2.0)
        a = Mul(x, k); host = Neg(a) _XlaCompile=false; y = AddV2(host, k)
    """)
    assert [len(each.arguments) for each in result.report.clusters] == [1, 1]


def test_arithmetic_on_a_feeds_shape_needs_no_constant():
    def build():
        x = v1.placeholder(tf.float32, [None, 4], "x")
        tf.exp(tf.reshape(tf.tanh(x), [tf.shape(x)[0] * 2, 2]), "y")

    result = rewritten(graph_of(build), fetches=("y",))
    assert (len(result.report.clusters), constants(result)) == (1, [])


WINDOWS = {
    "Slice": (lambda x, i: tf.slice(x, [i, 1], [2, 3]), [0, 4], [-1, 5]),
    "strided_slice": (lambda x, i: x[:, i], [-4, -1, 0, 3], [-5, 4]),
}


@pytest.mark.parametrize("source", ["feed", "counter"])
@pytest.mark.parametrize("name", WINDOWS)
def test_a_moving_slice_compiles_once_and_still_raises(name, source):
    window, valid, invalid = WINDOWS[name]

    def build():
        x, i = v1.placeholder(tf.float32, TABLE.shape, "x"), v1.placeholder(tf.int32, [], "i")
        step = v1.get_variable("step", initializer=0, use_resource=True)
        step.assign(i, name="set", read_value=False)
        tf.exp(window(tf.tanh(x), i if source == "feed" else step), "y")

    original = graph_of(build)
    result = rewritten(original, fetches=("y",), keep=("set",))
    assert name in compiled(result)
    assert not constants(result)
    assert all(each.lowered for each in result.programs)
    with session(result.graph) as run, session(original) as expected:
        for index in (*valid, *invalid):
            feeds = {"x:0": TABLE, "i:0": index}
            run("set", feeds), expected("set", feeds)
            if index in valid:
                assert_close(run("y:0", feeds), expected("y:0", feeds))
                continue
            for each in (run, expected):
                with pytest.raises(tf.errors.InvalidArgumentError):
                    each("y:0", feeds)


def test_a_slice_in_a_branch_that_is_not_taken_does_not_raise():
    def build():
        x, i = v1.placeholder(tf.float32, TABLE.shape, "x"), v1.placeholder(tf.int32, [], "i")
        begin = tf.stack([i, 0])
        taken = tf.cond(i < 6, lambda: tf.exp(tf.slice(x, begin, [1, 4])), lambda: x[:1])
        tf.identity(taken, "y")

    result = rewritten(graph_of(build, functional=False), fetches=("y",))
    assert "cond/Slice" in compiled(result)
    with session(result.graph) as run:
        assert_close(run("y:0", {"x:0": TABLE, "i:0": 9}), TABLE[:1])


def test_a_slice_that_a_loop_keeps_in_range_needs_no_guard():
    def build():
        x = v1.placeholder(tf.float32, TABLE.shape, "x")

        def turn(i, total):
            return i + 1, total + tf.slice(x, [i, 0], [2, 4])

        tf.identity(tf.while_loop(lambda i, _: i < 5, turn, (0, tf.zeros([2, 4])))[1], "y")

    result = rewritten(graph_of(build), fetches=("y",))
    assert not result.report.host_ops
    with session(result.graph) as run:
        assert_close(run("y:0", {"x:0": TABLE}), sum(TABLE[i : i + 2] for i in range(5)))
