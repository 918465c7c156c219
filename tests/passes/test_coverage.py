"""What clustering gains by looking past roots and rejected branches, and how that is counted."""

import pytest

from benchmarks import coverage
from tests.passes import pictures
from tests.support import graphs

STEP = """
    x = Placeholder(float32[2,2]); y = Placeholder(float32[2,2]); v = VarHandleOp(float32[2,2])
    logits = MatMul(x, x); error = Sub(logits, y); train = AssignSubVariableOp(v, error)
"""


@pytest.mark.parametrize(
    ("tail", "joins"),
    [
        ("out = Softmax(logits)", True),
        ("out = MatMul(logits, logits)", False),
        ("z = Placeholder(float32[2,2]); out = Add(logits, z)", False),
        ("out = Softmax(logits) @/cpu:1", False),
    ],
)
def test_only_a_cheap_tail_that_needs_nothing_else_joins_another_roots_cluster(tail, joins):
    picture = f"{STEP}    {tail}"
    result = pictures.run(picture, fetches=("out",), keep=("train",))
    assert ({"logits", "out"} in graphs.members(result)) == joins


@pytest.mark.parametrize(
    "choice",
    [
        """s = Switch(x, p); thin = Squeeze(s:1) squeeze_dims=[1]; a = Neg(thin)
axis = Const(1, ^pivot); pivot = Identity(s); b = Sum(pivot, axis); chosen = Merge(a, b)""",
        """def thin(t) -> (a)
    s = Squeeze(t) squeeze_dims=[1]; a = Neg(s)
def summed(t) -> (b)
    axis = Const(1); b = Sum(t, axis)
chosen = If(p, x) then_branch=thin else_branch=summed""",
    ],
)
def test_a_branch_that_cannot_run_on_these_shapes_does_not_hide_the_others(choice):
    picture = f"x = Placeholder(float32[2,?]); p = Placeholder(bool[])\n{choice}\nout = Exp(chosen)"
    result = pictures.run(picture, fetches=("out",), feeds=("x=float32[2,3]",))
    assert {"out"} in graphs.members(result)
    original = pictures.graph(picture).SerializeToString()
    graphs.assert_same_run(result, original, ["out:0"], {"x:0": [[1, 2, 3]] * 2, "p:0": False})


def test_an_op_in_a_marked_nodes_function_counts_as_compiled():
    choice = coverage.read_marks(
        pictures.graph("""
        def f(t) -> (n)
            n = Neg(t) _coverage_id=1
        x = Placeholder(); a = PartitionedCall(x) f=f _XlaCluster=c; b = Neg(a) _coverage_id=2
        k = Const(1.0) _XlaCluster=idle
    """)
    )
    assert choice.score(choice.ops) == {"ops": 2, "compiled": 1, "clusters": 1}
