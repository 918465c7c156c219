"""The job's variables stay the truth."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from tests.support.functions import assert_close

pytestmark = pytest.mark.filterwarnings("error::graphkiln_client.KilnWarning")

SMALL, IN_PLACE = 4, 2**24


@pytest.mark.parametrize("size", [SMALL, IN_PLACE])
def test_reads_assignments_and_restores_between_steps_just_work(compiled, size, tmp_path):
    variables = [tf.Variable(tf.fill([size], start)) for start in (0.0, 10.0)]
    first, second = variables

    @compiled
    def step(x):
        for each in variables:
            each.assign(2 * each + x)

    def values():
        return [(float(tf.reduce_min(each)), float(tf.reduce_max(each))) for each in variables]

    one = tf.constant(1.0)
    step(one)
    assert step.explain().clusters[0].in_place == (size == IN_PLACE)
    earlier = first.read_value()
    checkpoint = tf.train.Checkpoint(variables=variables)
    saved = checkpoint.save(tmp_path / "checkpoint")
    step(one)
    step(one)
    assert values() == [(7, 7), (87, 87)]
    assert float(tf.reduce_max(earlier)) == 1
    first.assign_add(tf.ones(size))
    second.scatter_update(tf.IndexedSlices([0.0], [1]))
    step(one)
    assert values() == [(17, 17), (1, 175)]
    checkpoint.restore(saved)
    step(one)
    assert values() == [(3, 3), (43, 43)]


def test_concurrent_calls_lose_no_update(compiled):
    count, total = tf.Variable(0.0), tf.Variable(tf.zeros([3, 3]))

    def add(x):
        count.assign_add(1.0)
        total.assign_add(x @ x)

    first, second = compiled(add), compiled(add)
    callers = [first, second, tf.function(lambda x: first(x)), first]
    with ThreadPoolExecutor(len(callers)) as threads:
        list(threads.map(lambda call: [call(tf.eye(3)) for _ in range(200)], callers))
    assert count.numpy() == 800
    assert_close(total, 800 * tf.eye(3))


DTYPES = ["bool", "bfloat16", "float16", "float64", "int8", "int32", "int64", "uint32", "complex64"]


def test_every_dtype_and_shape_crosses_intact(compiled, runtime):
    values = [
        tf.cast(tf.reshape(tf.range(np.prod(shape, dtype=int)) % 3, shape), dtype)
        for dtype in DTYPES
        for shape in ((), (0, 2), (3,), (3,))
    ]
    variables = [tf.Variable(tf.zeros_like(each)) for each in values]

    @compiled
    def swap(values, x):
        before = [each.read_value() for each in variables]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(tf.reshape(value, variable.shape))
        return [tf.reshape(each, [-1]) for each in before], x @ x

    swap(values, tf.eye(2))
    before, _ = swap([tf.zeros_like(each) for each in values], tf.eye(2))
    for actual, expected in zip(before, values, strict=True):
        assert actual.dtype == expected.dtype
        assert actual.numpy().tolist() == expected.numpy().reshape(-1).tolist()
    assert swap.calls == {runtime: 2}


def test_a_step_that_raises_leaves_the_next_one_free_to_run(compiled):
    weights = tf.Variable(tf.eye(2))

    @tf.function(input_signature=[tf.TensorSpec([None, None])])
    def outer(x):
        return compiled(lambda x: weights.assign_add(tf.matmul(x, weights)))(x)

    with pytest.raises(tf.errors.InvalidArgumentError):
        outer(tf.ones([2, 3]))
    assert_close(outer(tf.eye(2)), 2 * tf.eye(2))


def address_of(variable):
    return variable.value()._numpy().ctypes.data


@pytest.mark.parametrize("shapes", ["fixed", "open"])
def test_large_variables_are_updated_in_place(compiled, runtime, shapes):
    state = tf.Variable(tf.zeros([2 * IN_PLACE]))
    inner = compiled(lambda x: [state.assign(2 * state + tf.reduce_sum(x)), None][1])
    signature = [tf.TensorSpec([1 if shapes == "fixed" else None])]
    step = tf.function(lambda x: inner(x), input_signature=signature)
    step([1.0])
    before = address_of(state)
    step([1.0])
    assert (address_of(state), float(state[-1])) == (before, 3)


def test_another_thread_sees_large_variables_whole_and_loses_no_update(compiled):
    state, count = tf.Variable(tf.zeros([2 * IN_PLACE])), tf.Variable(0.0)

    @compiled
    def step(x):
        state.assign_add(tf.fill(state.shape, x))
        count.assign_add(x)

    step(tf.constant(0.0))
    stepping = threading.Thread(target=lambda: [step(tf.constant(1.0)) for _ in range(12)])
    stepping.start()
    bumps = 0
    while stepping.is_alive():
        seen = state.read_value()
        assert (seen.shape, float(seen[0])) == (state.shape, float(seen[-1]))
        count.assign_add(1.0)
        bumps += 1
    assert (float(state[-1]), float(count)) == (12, 12 + bumps)


def test_an_input_pipeline_may_read_a_large_variable(compiled):
    state = tf.Variable(tf.ones([2, IN_PLACE]))
    step = compiled(lambda x: [state.assign(state * x), None][1])
    for row in tf.data.Dataset.range(8).map(lambda _: state[1, :2]).prefetch(2):
        step(row[0])
        assert row.numpy().tolist() == [1, 1]


def test_a_variable_that_changes_shape_causes_no_new_compiles(compiled):
    rows = tf.Variable(tf.eye(2), shape=tf.TensorShape(None))
    step = compiled(lambda x: rows.assign(tf.concat([rows, x @ x], 0)) @ x)
    assert [len(step(tf.eye(2))) for _ in range(3)] == [4, 6, 8]
    assert [each.HasField("binding") for each in step.explain().clusters] == [True]
