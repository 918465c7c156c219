"""The `host-compute` form, and the marks in the `launch` form."""

import numpy as np
import pytest
import tensorflow as tf

from graphkiln import lowering
from graphkiln.ir import protos
from graphkiln.specs import Spec
from graphkiln.tf_bridge.lowering import LoweringError
from tests.passes import pictures
from tests.passes.outside import X, assert_same, drawn, inside, ops, outcome, top
from tests.support.graphs import members, reasons

STRINGS = "s = AsString(a); n = StringToNumber(s)"


def whole(picture, **options):
    return pictures.run(drawn(picture), **{"form": "host-compute", **options})


def trips(result):
    return ops(result).count("XlaHostCompute")


def test_host_ops_between_compiled_parts_make_one_cluster():
    picture = f"x = Placeholder(); a = Neg(x); {STRINGS}; y = Exp(n)"
    result = whole(picture, targets=("cpu",))
    assert members(result) == [{"a", "y"}]
    assert reasons(result) == {"s": "string", "n": "string"}
    assert "cluster_0 = XlaLaunch(x, ^cluster_0_sequencer)" in top(result)
    assert "auto0 = XlaHostCompute(cluster_0/a) shapes=[[2]]" in inside(
        result, "cluster_0", "shapes"
    )
    assert_same(result, picture)

    (program,) = result.programs
    assert program.lowered is None
    with pytest.raises(LoweringError, match="XlaHostCompute"):
        lowering.lower(program.function, [Spec.parse("float32[2]")], [], None)


def test_host_ops_at_the_edges_stay_outside_and_the_cluster_keeps_its_program():
    picture = "x = Placeholder(string[2]); n = StringToNumber(x); a = Neg(n); y = AsString(a)"
    result, launch = (whole(picture, form=f, targets=("cpu",)) for f in ("host-compute", "launch"))
    assert result.graph == launch.graph
    assert result.programs[0].lowered.stablehlo


@pytest.mark.parametrize("policy", ["fast", "all"])
@pytest.mark.parametrize(
    "nodes",
    [
        "a = Neg(x); y = Sin(a) ~O",
        "a = Neg(x); y = Identity(a) ~O",
        "a = Sin(x) ~O; y = Neg(a)",
        "a = Neg(x); b = Identity(a) ~O; y = Neg(b)",
    ],
)
def test_a_marked_op_keeps_its_group_even_at_the_edge(nodes, policy):
    picture = f"x = Placeholder(float32[?]); {nodes}"
    result = whole(picture, policy=policy)
    assert pictures.node(result, "outside_compilation_O_host_compute", "cluster_0")
    assert set(reasons(result)) <= {"a", "y"}
    assert_same(result, picture)


@pytest.mark.parametrize("fetches", [("y",), ("a", "y")])
@pytest.mark.parametrize("last", ["host-compute", "launch", "lazy", "functions", "cluster"])
def test_clusters_that_a_later_pass_inlines_are_gone(last, fetches):
    picture = f"x = Placeholder(); a = Neg(x); b = Sin(a); {STRINGS}; y = Add(n, b)"
    passes = ("expand", "forward-handles", "guards", "cluster", "expand", last)
    result = pictures.run(drawn(picture), *passes, fetches=fetches)
    assert bool(result.report.clusters) == (last == "cluster")
    if last != "cluster":
        assert_same(result, picture)


def test_a_cluster_whose_call_has_been_inlined_by_rearranging_is_left_alone():
    picture = """
        v = VarHandleOp(); x = Placeholder(); r = ReadVariableOp(v); a = Mul(r, x)
        y = AsString(a, ^r)
    """
    passes = ("expand", "forward-handles", "guards", "cluster", "functions", "rearrange-arguments")
    result = pictures.run(picture, *passes, "host-compute")
    assert_same(result, picture, variables={"v": X})


def test_a_dynamic_shape_stays_on_the_host():
    picture = """
        x = Placeholder(); a = Neg(x); u = Unique(a); k = Const([0]); s = Sum(u, k); y = Exp(s)
    """
    result = whole(picture, fetches=("y",))
    assert (len(members(result)), trips(result)) == (1, 1)
    assert_same(result, picture, x=np.float32([3, 3]))


LOOP = """
def cond(i: int32, a, log: string) -> (more)
    n = Const(3); more = Less(i, n)
def body(i: int32, a, log: string) -> (next, b, longer)
    one = Const(1); next = AddV2(i, one); m = Neg(a); h = Sin(m) ~O; b = Exp(h)
    text = AsString(i); longer = Add(log, text)
def t(a) -> (b)
    h = Sin(a) ~O; b = Cos(h)
def e(a) -> (b)
    b = Neg(a)
x = Placeholder(); p = Placeholder(bool[]); z = Const(0); empty = Const("")
w = While(z, x, empty) cond=cond body=body; if = If(p, w:1) then_branch=t else_branch=e
last = Tanh(if); both = IdentityN(last, w:2); y = Identity(both); log = Identity(both:1)
"""


def test_loops_and_branches_are_whole_and_strings_go_round_on_the_host():
    result = whole(LOOP)
    (compiled,) = members(result)
    assert compiled > {"w", "if", "last", "m", "b"}
    assert {"h", "text", "longer"} == set(reasons(result))
    assert ops(result).count("XlaLaunch") == 1
    for choice in (True, False):
        assert assert_same(result, LOOP, ("y", "log"), x=X, p=choice)[1] == b"012"


def test_each_fetch_still_runs_alone():
    picture = f"x = Placeholder(); z = Placeholder(); a = Neg(x); {STRINGS}; y = Mul(n, z)"
    result = whole(picture, fetches=("a", "y"))
    assert members(result) == [{"a"}, {"y"}]
    assert_same(result, picture, ("a",))


def test_a_check_raises_before_the_update_that_follows_it():
    picture = """
        x = Placeholder(); v = VarHandleOp(float32[]); k = Const([0]); a = Sum(x, k)
        zero = Const(0.0); ok = Greater(a, zero); check = Assert(ok, a)
        b = Neg(a, ^check); set = AssignAddVariableOp(v, b); y = Exp(b, ^set)
    """
    result = whole(picture)
    assert (len(members(result)), trips(result)) == (1, 1)
    for x in (X, -X):
        assert_same(result, picture, variables={"v": np.float32(1)}, x=x)


def test_an_update_survives_a_check_that_follows_it():
    picture = """
        x = Placeholder(); v = VarHandleOp(); b = Neg(x); set = AssignAddVariableOp(v, b)
        a = Log(x, ^set); c = CheckNumerics(a) message=bad; y = Exp(c)
    """
    result = whole(picture)
    assert not trips(result)
    assert assert_same(result, picture, variables={"v": X}, x=-X) == "InvalidArgumentError"


def test_a_host_op_on_a_variable_splits_the_clusters():
    picture = """
        x = Placeholder(); v = VarHandleOp(); a = Neg(x); set = AssignAddVariableOp(v, a)
        r = ReadVariableOp(v, ^set) ~O; y = Exp(r)
    """
    result = whole(picture)
    assert not trips(result)
    assert_same(result, picture, variables={"v": X})


@pytest.mark.parametrize("has_variable", [False, True])
def test_python_joins_only_where_there_are_no_variables(has_variable):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], name="x")
        a = x * (tf.Variable([1.0, 2.0], name="v") if has_variable else 2.0)
        tf.exp(tf.ensure_shape(tf.numpy_function(np.sqrt, [a], tf.float32), [2]), name="y")
    original = protos.GraphDef.FromString(graph.as_graph_def().SerializeToString())
    result = pictures.run(original, form="host-compute", fetches=("y",))
    assert trips(result) == (not has_variable)
    variables = {"v": X} if has_variable else None
    ours, theirs = (outcome(each, ["y"], {"x": X}, variables)[0] for each in (result, original))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_a_host_value_never_has_to_be_a_constant():
    picture = """
        x = Placeholder(float32[?]); a = Neg(x); s = Shape(a); t = Abs(s) ~O; r = Reshape(x, t)
        y = Exp(r)
    """
    result = whole(picture)
    assert not trips(result)
    assert_same(result, picture)


def test_devices_are_not_joined():
    result = whole(f"x = Placeholder(); a = Neg(x) @/cpu:0; {STRINGS}; y = Exp(n) @/cpu:1")
    assert members(result) == [{"a"}, {"y"}]


CALLS = """
def inner(a) -> (c)
    b = Neg(a); h = Sin(b) ~O; c = Exp(h)
def plain(a) -> (c)
    b = Cos(a); c = Tan(b)
x = Placeholder(); one = PartitionedCall(x) f=inner; two = PartitionedCall(one) f=plain ~O
y = Tanh(two)
"""


@pytest.mark.parametrize(
    ("picture", "marked", "feeds"),
    [(LOOP, {"Sin"}, {"x": X, "p": True}), (CALLS, {"Sin", "Cos", "Tan"}, {"x": X})],
    ids=["control flow", "calls"],
)
def test_the_launch_form_honours_marks(picture, marked, feeds):
    result = whole(picture, form="launch")
    assert {each.op for each in result.report.host_ops if each.code == "marked"} == marked
    bodies = (pictures.definition(result, each.function) for each in result.report.clusters)
    compiled = {each.op for body in bodies for each in body.node_def}
    assert {"Neg", "Exp", "Tanh"} <= compiled
    assert not marked & compiled
    assert_same(result, picture, **feeds)


def test_what_one_joined_cluster_hands_to_another_is_fenced():
    picture = f"x = Placeholder(); a = Exp(x); {STRINGS}; m = AddV2(n, n); y = Log(a, ^m)"
    (logarithm,) = (each for each in inside(whole(picture), "cluster_0") if " = Log(" in each)
    assert "fence" in logarithm
