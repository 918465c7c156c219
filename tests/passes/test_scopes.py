"""Scopes in the automatic pipeline, and the pass that scopes the stages of a pipeline."""

import numpy as np
import tensorflow as tf

from tests.passes import pictures
from tests.support import graphs

STAGES = """
    x = Placeholder(); a = Neg(x); put = Stage(a)
    get = Unstage() dtypes=[float32]; b = Neg(get); again = Stage(b); c = Abs(b); other = Abs(x)
"""


def scoped(picture):
    found = pictures.parsed(pictures.run(picture, "scope-stages")).node
    return {node.name: node.attr["_XlaInternalScope"].s.decode() for node in found}


def test_each_stage_and_each_unstage_makes_a_scope():
    assert scoped(STAGES) == {
        **dict.fromkeys(("x", "a", "put"), "_1"),
        **dict.fromkeys(("get", "b", "again"), "_0&_2"),
        "c": "_0",
        "other": "",
    }


def test_an_earlier_scope_is_kept_and_its_name_is_not_used_again():
    picture = "x = Placeholder() _XlaInternalScope=_0; put = Stage(x)"
    assert scoped(picture) == {"x": "_0&_1", "put": "_1"}


def test_stages_are_marked_apart():
    picture = (
        "x = Placeholder(); a = Neg(x); p = Stage(a); b = Abs(x); q = Stage(b); r = NoOp(^p, ^q)"
    )

    def names(*before):
        result = pictures.run(picture, *before, "mark-for-compilation:min_size=1")
        return {pictures.attr(pictures.node(result, name), "_XlaCluster") for name in "ab"}

    assert names() == {b"cluster_0"}
    assert names("scope-stages") == {b"cluster_0", b"cluster_1"}


def test_scopes_never_share_a_cluster_and_an_op_without_one_joins_a_neighbour():
    result = pictures.run("""
        def inner(t) -> (n)
            n = Neg(t)
        x = Placeholder(); first = Abs(x); a = Neg(first) _XlaScope=one; between = Exp(a)
        b = inner(between) _XlaScope=two; last = Abs(b); host = Neg(last) _XlaCompile=false
    """)
    assert graphs.members(result) == [{"first", "a", "between"}, {"b/n", "last"}]
    assert graphs.reasons(result) == {"host": "marked"}


def jit_scoped(separate):
    def build():
        x = graphs.v1.placeholder(tf.float32, [3], name="x")
        with tf.xla.experimental.jit_scope(separate_compiled_gradients=separate):
            y = tf.tanh(tf.sin(x), name="y")
        tf.identity(tf.gradients(y, x)[0], name="slope")

    graph = graphs.graph_of(build)
    result = graphs.rewritten(graph, fetches=("slope",))
    graphs.assert_same_run(result, graph, ["slope:0"], {"x:0": np.arange(3)})
    return graphs.members(result)


def test_the_gradients_of_a_jit_scope_share_its_cluster_unless_it_says_otherwise():
    forward, backward = {"Sin", "y"}, {"gradients/y_grad/TanhGrad", "gradients/Sin_grad/Cos"}
    together, apart = (
        [each & (forward | backward) for each in jit_scoped(separate)] for separate in (False, True)
    )
    assert forward | backward in together
    assert forward in apart
    assert backward in apart
