"""Cloning constants, declustering and dynamic slices, on `_XlaCluster` marks."""

import numpy as np
import pytest

from tests.passes import pictures
from tests.passes.pictures import lines, nodes
from tests.support.graphs import assert_same_run, session

X = "x = Placeholder(float32[4,4])\n"


def marked(picture):
    """`#a` stands for a mark."""
    return picture.replace(" #", " _XlaCluster=")


def test_each_reader_but_the_last_gets_its_own_constant():
    picture = """
k = Const(2.0, ^x) @/cpu:0; k/clone_1 = Neg(x)
a = Mul(x, k); b = AddV2(k, k); c = Sub(k/clone_1, k)
"""
    assert nodes(pictures.run(X + picture, "clone-constants"), "@") >= lines("""
        k/clone_0 = Const(^x) @/cpu:0; a = Mul(x, k/clone_0)
        b = AddV2(k/clone_2, k/clone_3); c = Sub(k/clone_1, k)
    """)


def test_a_control_reader_gains_a_copy_and_a_fetch_keeps_the_original():
    result = pictures.run(
        X + "k = Const(2.0); a = Neg(x, ^k); b = Neg(k)", "clone-constants", fetches=("a", "b", "k")
    )
    assert nodes(result) >= lines("a = Neg(x, ^k, ^k/clone_0); b = Neg(k/clone_1); k = Const()")


@pytest.mark.parametrize(
    ("count", "more", "clones"),
    [(15, "", 1), (16, "", 0), (1, "; i = Const([0]); c = InplaceAdd(a, i, b)", 0)],
)
def test_large_constants_and_graphs_that_write_in_place_are_left(count, more, clones):
    result = pictures.run(
        f"k = Const({[1.0] * count}); a = Neg(k); b = Abs(k){more}", "clone-constants"
    )
    assert sum("clone" in each.name for each in pictures.parsed(result).node) == clones


def declustered(picture, **options):
    shown = nodes(pictures.run(X + marked(picture), "decluster", **options), "_XlaCluster")
    return {line.replace(" _XlaCluster=", " #") for line in shown}


SHAPES = "n = Neg(x) #a; s = ShapeN(n, n) #a; out = Reshape(x, s)"


def test_a_host_value_is_copied_out_for_the_host():
    assert declustered(SHAPES + "; inside = Neg(s:1) #a") >= lines("""
        s = ShapeN(n, n) #a; inside = Neg(s:1) #a
        s/declustered = ShapeN(n, n); out = Reshape(x, s/declustered)
    """)


def test_an_original_with_no_reader_left_goes_and_its_producer_follows():
    picture = SHAPES.replace(
        "Reshape(x, s)", "Reshape(x, r:1) #b; r = BroadcastGradientArgs(s, s:1) #a"
    )
    assert declustered(picture) == lines("""
        x = Placeholder(); n = Neg(x) #a; s/declustered = ShapeN(n, n)
        r/declustered = BroadcastGradientArgs(s/declustered, s/declustered:1)
        out = Reshape(x, r/declustered:1) #b
    """)


def test_a_fetched_original_stays():
    assert "s = ShapeN(n, n) #a" in declustered(SHAPES, fetches=("out", "s"))


@pytest.mark.parametrize(
    "picture",
    [
        "n = Neg(x) #a; s = Shape(n) #a; out = Reshape(x, s)",
        "v = VarHandleOp(); s = VariableShape(v) #a; out = Reshape(x, s)",
        "n = Neg(x) #a; s = ShapeN(n) #a; out = Neg(s)",
        "n = Neg(x) #a; s = Shape(n) #a; f = Abs(s) #a; out = Reshape(x, f) #a",
        "i = Placeholder(int32[2]); f = Abs(i) #a @/device:XLA_CPU:0; out = Reshape(x, f) #a",
        "i = Placeholder(int32[2]); f = Abs(i) #b; out = Reshape(x, f) #a",
        "k = Const([16], ^x) #a; out = Reshape(x, k) #a",
    ],
)
def test_what_stays_marked(picture):
    assert sum("#" in line for line in declustered(picture)) == picture.count("#")


def test_arithmetic_on_a_fed_size_leaves():
    picture = "i = Placeholder(int32[2]); f = Abs(i) #a; g = Square(f) #a; out = Reshape(x, g) #a"
    assert declustered(picture) >= lines("f = Abs(i); g = Square(f); out = Reshape(x, g) #a")


def test_a_constant_that_waits_for_another_device_leaves():
    picture = "n = NoOp() @/cpu:1; k = Const([16], ^n) #a; out = Reshape(x, k) #a"
    assert "k = Const(^n)" in declustered(picture)


@pytest.mark.parametrize("op", ["Shape", "Rank", "Size"])
def test_a_shape_reader_on_the_edge_leaves(op):
    assert f"s = {op}(x)" in declustered(f"s = {op}(x) #a; out = Neg(s) #a")


def sliced(size, begin="Placeholder(int32[2])", mark=" #a"):
    picture = f"begin = {begin}; size = {size}; s = Slice(x, begin, size){mark}; out = Neg(s){mark}"
    original = pictures.graph(X + marked(picture))
    return pictures.run(
        original, "increase-dynamism", fetches=("out",)
    ), original.SerializeToString()


def short(shown):
    return {line.replace("s/static_shaped_slice/", "") for line in shown}


def test_a_slice_needs_only_its_size_to_be_constant():
    result, original = sliced("Const([1, 2])")
    assert short(nodes(result, "_XlaCompileTimeConstantInputs", "_XlaCluster", "@")) >= lines("""
        begin_s64 = Cast(begin) _XlaCluster=a @/device:CPU:0
        size_s64 = Cast(size) _XlaCluster=a @/device:CPU:0
        static_shaped_slice = Slice(x, begin_s64, size_s64) _XlaCompileTimeConstantInputs=[size] _XlaCluster=a
        out = Neg(static_shaped_slice) _XlaCluster=a
    """)  # noqa: E501
    assert_same_run(result, original, ["out:0"], {"x:0": np.eye(4), "begin:0": [1, 1]})


def test_a_size_of_minus_one_is_computed():
    result, original = sliced("Const([-1, 2], ^x) dtype=int64", "Placeholder(int64[2])")
    assert short(nodes(result)) >= lines("""
        const_0 = Const(^x); const_1 = Const(^x); const_2 = Const(^x); concat_axis = Const(^x)
        input_shape = Shape(x); input_shape_0 = Slice(input_shape, const_0, const_1)
        begin_0 = Slice(begin, const_0, const_1); slice_size_0 = Sub(input_shape_0, begin_0)
        slice_size = ConcatV2(slice_size_0, const_2, concat_axis)
        static_shaped_slice = Slice(x, begin, slice_size)
    """)
    assert_same_run(result, original, ["out:0"], {"x:0": np.eye(4), "begin:0": [1, 1]})


@pytest.mark.parametrize(
    "given",
    [
        {"size": "Const([1, -2])"},
        {"size": "Const([[1, 2]])"},
        {"size": "Placeholder(int32[2])"},
        {"size": "Const([1, 2])", "begin": "Const([0, 0])"},
        {"size": "Const([1, 2])", "mark": ""},
    ],
)
def test_other_slices_are_left(given):
    assert "s = Slice(x, begin, size)" in nodes(sliced(**given)[0])


def test_a_dynamic_slice_saves_its_cluster_a_constant_argument():
    picture = marked("""
begin = Placeholder(int32[2]); size = Const([1, 2]) #a; s = Slice(x, begin, size) #a
""")
    result = pictures.run(X + picture, "increase-dynamism", "encapsulate-clusters", "launch")
    assert pictures.attr(pictures.node(result, "a"), "Tconstants") == ()
    with session(result.graph) as run:
        for row in range(3):
            assert run("s:0", {"x:0": np.eye(4), "begin:0": [row, 1]}).sum() == (row > 0)
