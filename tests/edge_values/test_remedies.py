"""Guards and repairs inside larger programs, where they meet updates, loops and fusion."""

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.rewrite import rewrite
from tests.support.functions import assert_same_steps

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


def same_steps(function, *calls):
    """Compares the rewrite with the original on each call, and returns the rewrite."""
    tensors = [tuple(map(tf.constant, call)) for call in calls]
    (result,) = assert_same_steps(lambda: (function, tensors, []), rewrite, policy="all")
    return result


def guard_count(result):
    library = tf.compat.v1.GraphDef.FromString(result.graph).library
    return sum(node.op == "Assert" for each in library.function for node in each.node_def)


@pytest.mark.parametrize(
    ("function", "guards"),
    [
        (lambda x, i: tf.gather(x, i), 1),
        (lambda x, i: tf.gather(x, [3, 0]), 0),
        (lambda x, i: tf.gather(x, i % 4), 0),
        (lambda x, i: tf.gather(x, i % 5), 1),
        (lambda x, i: tf.gather(x, tf.clip_by_value(i, 0, 3)), 0),
        (lambda x, i: tf.gather(x, tf.argmax(x, 0)), 0),
        (lambda x, i: tf.math.unsorted_segment_sum(x[:2], tf.minimum(i, 2), 3), 0),
        (lambda x, i: tf.linalg.band_part(x, -1, 0), 0),
        (lambda x, i: i // [2, -3], 0),
        (lambda x, i: 7 // i, 1),
    ],
)
def test_a_guard_is_left_out_where_it_is_proven_to_pass(function, guards):
    result = same_steps(function, (TABLE, [1, 3]), (TABLE, [0, 4]), (TABLE, [-1, 2]))
    assert result.report.clusters
    assert guard_count(result) == guards


def test_a_bad_index_or_label_stops_the_update_without_splitting_the_step():
    def build():
        table = tf.Variable(TABLE)

        def step(ids, labels):
            with tf.GradientTape() as tape:
                logits = tf.nn.relu(tf.gather(table, ids) - 4)
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
            table.assign_sub(tf.convert_to_tensor(tape.gradient(losses, table)))
            return losses

        calls = [([1, 2], [0, 2]), ([1, 4], [0, 2]), ([1, 2], [3, 2]), ([3, 3], [1, 1])]
        return step, [tuple(map(tf.constant, call)) for call in calls], [table]

    (result,) = assert_same_steps(build, rewrite, policy="all")
    assert len(result.report.clusters) == 1


def test_a_guard_raises_only_in_the_branch_that_is_taken():
    def function(x, i):
        return tf.cond(i < 5, lambda: tf.gather(x, i) * 2, lambda: x[0])

    result = same_steps(function, (TABLE, 1), (TABLE, 4), (TABLE, 9))
    assert guard_count(result) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.clip_by_value(x, 0.0, 1.0),
        lambda x: tf.minimum(tf.nn.relu(x), 6.0),
        lambda x: tf.nn.relu(tf.minimum(x, 6.0)),
        lambda x: tf.reduce_max(tf.nn.relu(x)),
        lambda x: tf.while_loop(
            lambda i, _: i < 2, lambda i, y: (i + 1, tf.maximum(y, x)), (0, x[::-1])
        )[1],
    ],
)
def test_nan_survives_ops_that_xla_fuses(function):
    result = same_steps(function, ([np.nan, -1.0, 7.0],))
    assert len(result.report.clusters) == 1
