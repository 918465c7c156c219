"""What the matrix of forms and marks once found, reduced."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import assert_same_run, graph_of, rewritten, v1

X = {"x:0": np.float32([[1, 2], [3, 4]]) / 4}


@pytest.mark.parametrize("functional", [False, True])
def test_a_lazy_cluster_may_lie_in_a_branch_that_is_never_taken(functional):
    def build():
        x = v1.placeholder(tf.float32, [2, 2], "x")

        def with_host_op():
            return tf.sin(tf.strings.to_number(tf.strings.as_string(x @ x)) @ x)

        chosen = tf.cond(tf.constant(False), with_host_op, lambda: tf.cos(x @ x))
        tf.identity(chosen, "y")

    original = graph_of(build, functional)
    result = rewritten(original, fetches=("y",), form="lazy")
    assert len(result.report.clusters) >= 2
    assert_same_run(result, original, ["y:0"], X)
