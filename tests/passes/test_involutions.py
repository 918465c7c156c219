"""Grappler must not cancel a fetched Neg against one that a new call returns."""

import pytest
import tensorflow as tf

from tests.support.graphs import assert_same_run, graph_of, rewritten, v1


@pytest.mark.parametrize("options", [{"form": "functions"}, {"passes": ("encapsulate",)}])
@pytest.mark.parametrize(
    ("op", "dtype"), [("Neg", tf.float32), ("Invert", tf.int32), ("LogicalNot", tf.bool)]
)
def test_a_fetched_involution_is_not_cancelled_against_one_in_a_call(op, dtype, options):
    def build():
        x = tf.cast(v1.placeholder(tf.float32, [2], name="x"), dtype)
        inner = getattr(tf.raw_ops, op)(x=x)
        inner.op._set_attr("_encapsulate", v1.AttrValue(s=b"F"))
        outer = getattr(tf.raw_ops, op)(x=inner, name="y")
        outer.op._set_attr("_xla_outside_compilation", v1.AttrValue(s=b"host"))
        tf.stack([outer, outer], name="z")

    graph, fetches = graph_of(build), ("y:0", "z:0")
    result = rewritten(graph, fetches=fetches, targets=(), **options)
    assert_same_run(result, graph, fetches, {"x:0": [0, 2]})
