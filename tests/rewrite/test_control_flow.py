"""Calls, branches, loops and tensor lists."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from graphkiln.rewrite import rewrite
from tests.support.functions import assert_same_steps
from tests.support.graphs import assert_same_run, graph_of, members, reasons, rewritten, v1

X = np.float32([[0.5, -1], [2, 0.25]])


def checked(function, *calls, **options):
    calls = [tuple(map(tf.constant, call)) for call in calls]
    return assert_same_steps(lambda: (function, calls, []), rewrite, policy="all", **options)[0]


def host_ops(result):
    return {each.op for each in result.report.host_ops}


def through_host(value):
    return tf.strings.to_number(tf.strings.as_string(value))


def test_a_cluster_spans_function_calls():
    inner = tf.function(lambda x: tf.tanh(x @ x))
    result = checked(lambda x: inner(inner(x) @ x), [X])
    assert (len(members(result)), host_ops(result)) == (1, set())


CONTROL_FLOW = {
    "if": lambda body, x, n: tf.cond(n > 1, lambda: body(x), lambda: -x),
    "case": lambda body, x, n: tf.switch_case(n, [lambda: -x, lambda: x, lambda: body(x)]),
    "while": lambda body, x, n: tf.while_loop(
        lambda i, _: i < n, lambda i, value: (i + 1, body(value)), (0, x)
    )[1],
}


@pytest.mark.parametrize("kind", CONTROL_FLOW)
def test_control_flow_that_compiles_whole_goes_in_whole(kind):
    result = checked(lambda x, n: CONTROL_FLOW[kind](lambda v: tf.sin(v @ v), x, n), [X, 0], [X, 2])
    assert (len(members(result)), host_ops(result)) == (1, set())


@pytest.mark.parametrize("kind", CONTROL_FLOW)
def test_a_body_with_a_host_op_is_clustered_inside(kind):
    def function(x, n):
        return CONTROL_FLOW[kind](lambda v: tf.sin(through_host(v @ v) @ v), x, n)

    result = checked(function, [X, 0], [X, 2])
    assert "MatMul" not in host_ops(result)
    outer, text, _ = result.report.host_ops
    assert (outer.code, text.op) == ("control_flow", "AsString")
    assert text.node in outer.reason
    assert [call.node for call in text.calls] == [outer.node]


def test_a_value_that_grows_in_a_loop_stays_on_the_host():
    def function(x, n):
        return tf.while_loop(
            lambda i, _: i < n,
            lambda i, rows: (i + 1, tf.concat([rows, tf.tanh(rows @ x)], 0)),
            (0, x),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, 2])),
        )[1]

    assert "MatMul" in host_ops(checked(function, [X, 1], [X, 3]))


def writing_loop(size, dynamic):
    def function(x, n):
        def body(i, items):
            return i + 1, items.write(i, tf.sin(x) * tf.cast(i, tf.float32))

        items = tf.TensorArray(tf.float32, size, dynamic, element_shape=[2, 2])
        limit = 3 if size == 3 else n
        return tf.while_loop(lambda i, _: i < limit, body, (0, items))[1].stack()

    return function


def test_a_tensor_list_compiles_when_its_indices_are_proven():
    assert host_ops(checked(writing_loop(3, False), [X, 0])) == set()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_tensor_list_that_may_overflow_behaves_as_in_tensorflow(dynamic):
    left = host_ops(checked(writing_loop(2, dynamic), [X, 1], [X, 4]))
    assert ("TensorListSetItem" in left) == dynamic


def test_an_index_in_a_loop_is_checked_only_when_it_is_not_proven():
    def summing(limit):
        return lambda x: tf.while_loop(
            lambda i, _: i < limit, lambda i, total: (i + 1, total + x[i]), (0, tf.zeros(2))
        )[1]

    proven, unproven = checked(summing(2), [X]), checked(summing(3), [X])
    assert host_ops(proven) == host_ops(unproven) == set()
    assert (b"Assert" in proven.graph, b"Assert" in unproven.graph) == (False, True)


@pytest.mark.parametrize("sequences", [False, True])
def test_a_recurrent_layer_and_its_gradient_compile_whole(sequences):
    keras.utils.set_random_seed(0)
    layer = keras.layers.LSTM(3, return_sequences=sequences)
    layer.build((2, 4, 2))

    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(layer(x))
        return tape.gradient(loss, [x, *layer.trainable_variables])

    result = checked(gradients, [np.random.RandomState(0).randn(2, 4, 2).astype(np.float32)])
    assert (len(members(result)), host_ops(result)) == (1, set())


def test_ops_under_different_switches_do_not_share_a_cluster():
    def build():
        x = v1.placeholder(tf.float32, [2, 2], "x")
        before = tf.sin(x, name="before")
        chosen = tf.cond(
            v1.placeholder(tf.bool, [], "p"),
            lambda: tf.tanh(tf.cos(before, name="a"), name="b"),
            lambda: tf.exp(before, name="c"),
        )
        tf.add(chosen, tf.cos(x, name="beside"), name="y")

    graph = graph_of(build, functional=False)
    result = rewritten(graph, fetches=("y",))
    assert {"cond/a", "cond/b"} in members(result)
    assert {"cond/c"} in members(result)
    assert len(members(result)) == 4
    for choice in (True, False):
        assert_same_run(result, graph, ["y:0"], {"x:0": X, "p:0": choice})


def test_no_cluster_straddles_a_loop_that_links_it_only_by_a_back_edge():
    def build():
        x = v1.placeholder(tf.float32, [2, 2], "x")
        step = tf.sin(x, name="before")
        total = tf.while_loop(
            lambda i, _: i < 3, lambda i, value: (i + 1, tf.tanh(value @ step)), (0, x)
        )[1]
        tf.add(total, step, name="y")

    graph = graph_of(build, functional=False)
    result = rewritten(graph, fetches=("y",))
    assert {"before"} in members(result)
    assert set(reasons(result).values()) == {"control_flow"}
    assert_same_run(result, graph, ["y:0"], {"x:0": X})
