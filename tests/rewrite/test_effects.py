"""Variables, checks and random numbers behave as in plain TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from graphkiln.rewrite import rewrite
from tests.support.functions import Rewritten, assert_close, assert_same_steps
from tests.support.graphs import assert_same_run, graph_of, members, reasons, rewritten, v1

X = np.float32([[0.5, -1], [2, 0.25]])


def test_two_handles_of_one_variable_enter_a_cluster_once():
    def build():
        first, second = (
            tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2, 2], shared_name="v") for _ in "ab"
        )
        tf.raw_ops.AssignVariableOp(resource=first, value=X, name="init")
        x = v1.placeholder(tf.float32, [2, 2], "x")
        with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=first, value=x)]):
            tf.matmul(tf.raw_ops.ReadVariableOp(resource=second, dtype=tf.float32), x, name="y")

    graph = graph_of(build)
    result = rewritten(graph, fetches=("y",), keep=("init",))
    assert [each.kind for each in result.report.clusters[0].arguments] == ["argument", "resource"]
    assert_same_run(result, graph, ["y:0"], {"x:0": X}, first=["init"])


def test_variables_without_a_name_are_one_in_a_session():
    def build():
        first, second = (tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2, 2]) for _ in "ab")
        tf.raw_ops.AssignVariableOp(resource=first, value=X, name="init")
        x = v1.placeholder(tf.float32, [2, 2], "x")
        with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=first, value=x)]):
            tf.matmul(tf.raw_ops.ReadVariableOp(resource=second, dtype=tf.float32), x, name="y")

    graph = graph_of(build)
    result = rewritten(graph, fetches=("y",), keep=("init",))
    assert members(result) == [{"y"}]
    assert_same_run(result, graph, ["y:0"], {"x:0": X}, first=["init"])


def test_a_variable_passed_twice_is_one_variable():
    def build():
        shared, other = tf.Variable(X), tf.Variable(X.T)

        def step(target, x):
            target.assign(tf.tanh(x @ shared @ x))
            return x * 2

        return step, [(each, tf.constant(X)) for each in (other, shared, shared)], [shared, other]

    results = assert_same_steps(build, rewrite, policy="all")
    assert [len(each.report.clusters[0].arguments) for each in results] == [3, 2]


def test_a_branch_that_chooses_a_variable_is_not_compiled():
    def build():
        one = v1.get_variable("one", initializer=X, use_resource=True)
        two = v1.get_variable("two", initializer=2 * X, use_resource=True)
        chosen = tf.cond(v1.placeholder(tf.bool, [], "p"), lambda: one.handle, lambda: two.handle)
        tf.sin(tf.raw_ops.ReadVariableOp(resource=chosen, dtype=tf.float32), name="y")

    graph = graph_of(build)
    initializers = ("one/Assign", "two/Assign")
    result = rewritten(graph, fetches=("y",), keep=initializers)
    for choice in (True, False):
        assert_same_run(result, graph, ["y:0"], {"p:0": choice}, first=initializers)


def test_a_reader_that_waits_for_a_reference_update_sees_it():
    def build():
        counter = v1.Variable(X, use_resource=False, name="v")
        alias = tf.identity(tf.identity(counter))
        x = v1.placeholder(tf.float32, [2, 2], "x")
        with tf.control_dependencies([v1.assign_add(counter, tf.matmul(alias, x))]):
            tf.matmul(alias, x, name="y")

    graph = graph_of(build)
    result = rewritten(graph, fetches=("y",), keep=("v/Assign",))
    assert_same_run(result, graph, ["y:0"], {"x:0": X}, first=["v/Assign"])


@pytest.mark.parametrize(
    "check",
    [
        lambda loss: tf.debugging.assert_less(loss, 1e6),
        lambda loss: tf.debugging.check_numerics(loss * 1e30, "loss"),
    ],
)
def test_a_check_raises_before_the_updates_written_after_it(check):
    weights = tf.Variable(X)

    def step(x):
        y = x @ weights
        check(tf.reduce_sum(tf.square(y)))
        weights.assign_sub(0.1 * y)

    run = Rewritten(step, rewrite, policy="all")
    with pytest.raises(tf.errors.InvalidArgumentError):
        run(tf.constant(X * 1e6))
    assert_close(weights, X)
    run(tf.constant(X))
    assert_close(weights, X - 0.1 * (X @ X))


def test_xla_semantics_drop_the_check():
    def step(x):
        tf.debugging.assert_positive(x)
        return x @ x

    run = Rewritten(step, rewrite, semantics="xla")
    assert_close(run(tf.constant(X))[0], X @ X)
    assert reasons(run.results[0]) == {}


def test_a_function_marked_for_xla_keeps_its_own_numbers():
    def build():
        draw = tf.function(lambda s: tf.random.stateless_normal([4], s), jit_compile=True)
        return lambda s: draw(s) + tf.random.stateless_normal([4], s), [(tf.constant([1, 2]),)], []

    (result,) = assert_same_steps(build, rewrite)
    assert result.report.clusters


def test_guards_and_random_draws_do_not_split_a_keras_step():
    def build():
        keras.utils.set_random_seed(1)
        layers = keras.layers
        model = keras.Sequential(
            [
                *(keras.Input((3,), dtype="int32"), layers.Embedding(10, 4), layers.Flatten()),
                *(layers.Dropout(0.3), layers.Dense(6), layers.Dropout(0.3), layers.Dense(5)),
            ]
        )
        optimizer = keras.optimizers.SGD(0.1)
        optimizer.build(model.trainable_variables)
        loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

        def step(ids, labels):
            with tf.GradientTape() as tape:
                loss = loss_of(labels, model(ids, training=True))
            weights = model.trainable_variables
            optimizer.apply(tape.gradient(loss, weights), weights)
            return loss

        good, bad = tf.constant([[1, 2, 3], [4, 4, 9]]), tf.constant([[1, 2, 3], [4, 4, 10]])
        labels = tf.constant([0, 4])
        return step, [(good, labels), (good, labels), (bad, labels)], model.trainable_variables

    (result,) = assert_same_steps(build, rewrite, policy="all")
    assert len(members(result)) == 1
    assert "guard" in reasons(result).values()
