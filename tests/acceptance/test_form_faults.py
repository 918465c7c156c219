"""What the matrix of forms and marks once found, reduced."""

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.options import Options
from tests.passes import pictures
from tests.support import forms
from tests.support.graphs import assert_same_run, graph_of, members, rewritten, v1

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


@pytest.mark.parametrize("path", ["functions", forms.FALLBACK])
def test_an_update_that_reads_one_result_of_a_call_still_waits_for_the_rest(path):
    original = pictures.graph("""
        x = Placeholder(float32[?,?]); k = Placeholder(float32[]); v = VarHandleOp(float32[])
        zero = Const(0.0); reset = AssignVariableOp(v, zero)
        a = MatMul(x, x); b = MatMul(a, a); read = ReadVariableOp(v, ^b); y = AddV2(b, read)
        early = Exp(k)
        set = AssignVariableOp(v, early, ^read) _xla_outside_compilation=host
        out = Identity(y, ^set) _xla_outside_compilation=host
    """)
    variant = forms.Variant(path)
    options = Options(fetches=("out",), keep=("reset",), policy="all", targets=())
    result = variant.rewrite(original.SerializeToString(), options)
    assert any({"read", "early"} <= each for each in members(result))
    with variant.session(result.graph) as run:
        for size in range(300, 304):
            run(["reset"])
            assert not run(["out:0"], {"x:0": np.zeros((size, size)), "k:0": 0})[0].any()
