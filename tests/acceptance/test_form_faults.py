"""Small graphs on which Grappler or inlining would break a form."""

import numpy as np
import pytest
import tensorflow as tf

from tests.passes import pictures
from tests.support.graphs import assert_same_run, graph_of, reasons, rewritten, session, v1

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


@pytest.mark.parametrize("passes", [(), ("encapsulate:attribute=_g",)])
def test_an_update_that_reads_one_result_of_a_call_still_waits_for_the_rest(passes):
    original = pictures.graph("""
        x = Placeholder(float32[?,?]); k = Placeholder(float32[]); v = VarHandleOp(float32[])
        zero = Const(0.0); reset = AssignVariableOp(v, zero)
        a = MatMul(x, x) _g=F; b = MatMul(a, a) _g=F; early = Exp(k) _g=F
        read = ReadVariableOp(v, ^b) _g=F; y = AddV2(b, read) _g=F
        set = AssignVariableOp(v, early, ^read) _xla_outside_compilation=host
        out = Identity(y, ^set) _xla_outside_compilation=host
    """)
    result = pictures.run(original, *passes, form="functions", fetches=("out",), keep=("reset",))
    assert not {"read", "early"} & {node.name for node in pictures.parsed(result).node}
    with session(result.graph) as run:
        for size in range(300, 304):
            run(["reset"])
            assert not run(["out:0"], {"x:0": np.zeros((size, size)), "k:0": 0})[0].any()


def test_a_loop_in_a_case_in_a_cluster_is_not_lowered_by_grappler():
    def build():
        x, index = v1.placeholder(tf.float32, [2, 2], "x"), v1.placeholder(tf.int32, [], "index")

        def loop():
            return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.sin(y @ x)), (0, x))[1]

        tf.identity(tf.switch_case(index, [loop, lambda: x @ x]), "y")

    original = graph_of(build)
    result = rewritten(original, fetches=("y",))
    assert not reasons(result)
    assert_same_run(result, original, ["y:0"], {**X, "index:0": 0})
