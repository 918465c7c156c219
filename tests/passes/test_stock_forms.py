"""The passes around encapsulation, and the lazy form, against stock TensorFlow's dumps."""

import pytest

from tests.passes import pictures, stock

CASES = {
    "update": """
        x = Placeholder(float32[2]); v = VarHandleOp(); read = ReadVariableOp(v)
        a = Mul(x, read); b = Exp(a); set = AssignVariableOp(v, b); y = AsString(a, ^set)
    """,
    "integers": """
        x = Placeholder(float32[4]); text = AsString(x); i = StringLength(text)
        a = Cast(i) DstT=float32; b = Mul(a, x); c = Square(i); d = AddV2(c, i)
        e = AsString(b); f = AsString(d); y = StringJoin(e, f)
    """,
    "shared constants": """
        x = Placeholder(float32[2]); k = Const(2.0); j = Const(3.0, ^k)
        a = Mul(x, k); b = AddV2(a, j, ^k); c = Sub(k, b); d = Mul(j, c); y = AsString(d)
    """,
    "host values": """
        x = Placeholder(float32[?,?]); a = Exp(x); b = Neg(a); s = ShapeN(a, b)
        text = AsString(b); y = Reshape(text, s)
    """,
    "fed sizes": """
        x = Placeholder(float32[4]); text = AsString(x); i = StringLength(text)
        f = Abs(i); g = Square(f); r = Reshape(x, g); n = Size(x); m = Cast(n) DstT=float32
        a = Mul(r, m); y = AsString(a)
    """,
    "slices": """
        x = Placeholder(float32[2,2]); text = AsString(x); n = StringLength(text)
        axis = Const(0); whole = Const([-1, 2]); part = Const([1, 2]); i = Max(n, axis)
        a = Slice(x, i, whole); b = Slice(a, i, part); y = AsString(b)
    """,
}


@pytest.fixture(scope="module")
def dumps():
    requests = [stock.Request(pictures.graph(each), ["y:0"], ["x:0"]) for each in CASES.values()]
    found = stock.dumps(requests, flags="--tf_xla_min_cluster_size=2")
    return {name: dump.graphs for name, dump in zip(CASES, found, strict=True)}


@pytest.mark.parametrize("case", CASES)
def test_compile_and_run_ops(dumps, case):
    encapsulated = pictures.parsed(dumps[case]["encapsulated"])
    for node in encapsulated.node:  # TensorFlow writes that dump just before it does this.
        node.attr["_XlaHasReferenceVars"].b = False
    ours = pictures.run(encapsulated, "lazy")
    shown = ("must_compile", "Tconstants", "Targs", "Nresources", "Tresults", "Tin", "Tout", "@")
    assert any("_XlaRun" in line for line in pictures.nodes(ours))
    assert pictures.nodes(ours, *shown) == pictures.nodes(dumps[case]["xla_ops"], *shown)


def test_cloned_constants(dumps):
    ours = pictures.run(CASES["shared constants"], "clone-constants")
    expected = pictures.nodes(dumps["shared constants"]["before_marking"])
    assert pictures.nodes(ours) - {"x = Placeholder()"} == {
        line.replace("_arg_x_0_0", "x") for line in expected if not line.startswith(("_", "x ="))
    }


@pytest.mark.parametrize("case", ["host values", "fed sizes", "slices"])
def test_dynamic_slices_and_declustering(dumps, case):
    marked, expected = dumps[case]["marked"], dumps[case]["before_encapsulation"]
    ours = pictures.run(marked, "increase-dynamism", "decluster")
    assert pictures.nodes(marked, "_XlaCluster") != pictures.nodes(expected, "_XlaCluster")
    shown = ("_XlaCluster", "_XlaCompileTimeConstantInputs", "@")
    unread = "a/static_shaped_slice/size_s64 ="  # TensorFlow casts a size that it then computes.
    wanted = {line for line in pictures.nodes(expected, *shown) if not line.startswith(unread)}
    assert pictures.nodes(ours, *shown) == wanted
