"""The general routine, and the pass that makes compiled calls of marked clusters."""

import numpy as np
import pytest

from graphkiln.errors import InvalidInput
from graphkiln.ir import attrs, protos
from graphkiln.ir.serde.exporter import Exporter
from graphkiln.ir.serde.files import read_input
from graphkiln.options import Options
from graphkiln.passes.encapsulate import encapsulate_subgraphs
from graphkiln.rewrite import read_unit
from tests.passes import pictures
from tests.passes.pictures import function, functions, lines, nodes, run, signature
from tests.support.graphs import assert_same_run

GROUP = "encapsulate:attribute=_g"
COUNTS = ("_XlaCompiledKernel", "_XlaNumConstantArgs", "_XlaNumResourceArgs")
X = np.array([1, -2], np.float32)


def assert_same(result, picture, fetches, **feeds):
    feeds = {f"{name}:0": value for name, value in feeds.items()}
    assert_same_run(result, pictures.graph(picture).SerializeToString(), fetches, feeds)


def control_edges(result):
    return {(e.call, e.direction, e.source, e.waiter) for e in result.report.control_edges}


def test_no_marked_node_changes_nothing():
    picture = """
        def unused(a) -> (n)
            n = Neg(a)
        A = Placeholder(); B = Neg(A) _g=""
    """
    assert pictures.parsed(run(picture, GROUP)) == pictures.graph(picture)


def test_one_group():
    picture = """
        A = Placeholder(); B = Placeholder()
        C = Neg(A) _g=F1 _other=1; c = Sub(B, C, ^C) _g=F1
        E = Sub(A, c)
    """
    result = run(picture, GROUP)
    assert nodes(result) == lines(
        "A = Placeholder(); B = Placeholder(); F1 = F1(A, B); E = Sub(A, F1)"
    )
    assert function(result, "F1", "_g", "_other") == lines("""
        def F1(a_0_arg: float32, b_0_arg: float32) -> (c_0_retval=c)
        C = Neg(a_0_arg) _other=1; c = Sub(b_0_arg, C, ^C)
    """)
    assert_same(result, picture, ["E:0"], A=X, B=X * 3)


def test_control_edges_move_to_the_calls_and_the_report_keeps_their_ends():
    picture = """
        A = Placeholder(); B = Placeholder(); K = NoOp()
        C = Neg(A, ^K) _g=F1; D = Sub(B, C, ^K, ^C) _g=F2
        E = Sub(A, D, ^D)
    """
    result = run(picture, GROUP)
    assert nodes(result) >= lines("F1 = F1(A, ^K); F2 = F2(B, F1, ^F1, ^K); E = Sub(A, F2, ^F2)")
    assert function(result, "F1") == lines(
        "def F1(a_0_arg: float32) -> (c_0_retval=C) ^C; C = Neg(a_0_arg)"
    )
    assert function(result, "F2") == lines("""
        def F2(b_0_arg: float32, c_0_arg: float32) -> (d_0_retval=D) ^D
        D = Sub(b_0_arg, c_0_arg)
    """)
    assert control_edges(result) == {
        *[("F1", "in", "K", "C"), ("F1", "out", "C", "D")],
        *[("F2", "in", "K", "D"), ("F2", "in", "C", "D"), ("F2", "out", "D", "E")],
    }


def test_the_report_keeps_the_control_edges_of_an_automatic_cluster():
    result = run("""
        x = Placeholder(); s = AsString(x)
        a = Neg(x, ^s); b = Exp(a)
        t = AsString(b, ^a)
    """)
    assert control_edges(result) == {("cluster_0", "in", "s", "a"), ("cluster_0", "out", "a", "t")}


def test_a_tensor_crosses_once():
    picture = """
        x = Placeholder()
        add1 = AddV2(x, x) _g=cluster1; add2 = AddV2(add1, add1) _g=cluster2
        mul = Mul(add1, add2)
    """
    assert nodes(run(picture, GROUP)) == lines("""
        x = Placeholder(); cluster1 = cluster1(x); cluster2 = cluster2(cluster1)
        mul = Mul(cluster1, cluster2)
    """)


def test_argument_names_are_normalised():
    picture = """
        x = Placeholder(); X = Placeholder(); 0/a = Placeholder()
        s = AddN(x, X, 0/a) _g=F; out = Neg(s)
    """
    assert signature(run(picture, GROUP), "F") == (
        "def F(x_0_arg: float32, x_0_arg_0: float32, a_0_arg: float32) -> (s_0_retval=s)"
    )


def test_a_member_without_a_consumer_is_a_control_output():
    picture = "x = Placeholder(); dead = Exp(x) _g=F; a = Neg(x) _g=F; out = Neg(a)"
    result = run(picture, GROUP, fetches=("out",), keep=("dead",))
    assert signature(result, "F") == "def F(x_0_arg: float32) -> (a_0_retval=a) ^dead"
    assert "dead = NoOp(^F)" in nodes(result)


def test_guaranteed_constants():
    picture = """
        x = Placeholder(); k = Const([1.0, 2.0]); g = GuaranteeConst(x)
        mixed = AddV2(g, k); neg = Neg(g)
        s = AddN(g, mixed, neg, k) _g=F; out = Neg(s)
    """
    marked = pictures.definition(run(picture, GROUP), "F").arg_attr
    assert {index: marked[index].attr["_is_guaranteed_constant"].b for index in marked} == {
        0: True,
        2: True,
    }


def test_a_reference_variable_arrives_as_a_value():
    result = run("v = VariableV2(); n = Neg(v) _g=F; out = Neg(n)", GROUP)
    assert signature(result, "F") == "def F(v_0_arg: float32) -> (n_0_retval=n)"


def test_fetched_and_fed_members_keep_their_names():
    picture = "x = Placeholder() _g=F; a = Neg(x) _g=F; u = Unpack(a) num=2 _g=F"
    result = run(picture, GROUP, fetches=("a", "u:1"))
    assert nodes(result, "_g") == lines(
        "x = Placeholder(); F = F(x); a = Identity(F); u = IdentityN(F:1, F:2)"
    )
    assert_same(result, picture, ["a:0", "u:1"], x=X)


def test_a_call_avoids_the_name_of_a_node_that_stays():
    picture = """
        F = Placeholder()
        a = Neg(F) _g=F; F_1 = Exp(a) _g=F_1; out = Neg(F_1)
    """
    result = run(picture, GROUP)
    assert nodes(result) == lines("F = Placeholder(); F_2 = F(F); F_1 = F_1(F_2); out = Neg(F_1)")
    assert_same(result, picture, ["out:0"], F=X)


def test_the_call_takes_the_first_device():
    picture = """
        x = Placeholder(); a = Neg(x) _g=F; b = Neg(a) _g=F @/cpu:0
        c = Neg(b) _g=F @/job:localhost/device:CPU:0; out = Neg(c)
    """
    assert "F = F(x) @/cpu:0" in nodes(run(picture, GROUP), "@")


SWITCH = "p = Placeholder(bool[]); s = Switch(x, p); "
LOOP = """
    i = Const(0); enter = Enter(i) frame_name=f _g=F; merge = Merge(enter, next) _g=F
    ten = Const(10, ^merge) _g=F; less = Less(merge, ten) _g=F; go = LoopCond(less) _g=F
    s = Switch(merge, go) _g=F; body = Identity(s:1) _g=F; one = Const(1, ^body) _g=F
    add = AddV2(body, one) _g=F; next = NextIteration(add) _g=F; exit = Exit(s) _g=F
    out = Neg(exit)
"""


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        ("a = Neg(x) _g=3", "'_g' of 'a' .* not a string"),
        ('a = Neg(x) _g="a b"', "cannot be a node's name"),
        ("a = Neg(x) _g=Relu", "name of an op"),
        ("v = VariableV2(); a = Assign(v, x) _g=F; out = NoOp(^a)", "needs it as float32_ref"),
        ("v = VariableV2() _g=F; a = Assign(v, x)", "cannot return 'v:0'.*float32_ref"),
        ("a = Neg(x) _g=F; b = Exp(a); c = Neg(b) _g=F", "'a' in 'F' -> 'b' -> 'c' in 'F'"),
        (
            "a = Neg(x) _g=F; b = Neg(a) _g=G; c = Neg(x) _g=G; d = Neg(x, ^c) _g=F",
            "left and entered again",
        ),
        ("a = Neg(x) _g=F @/cpu:0; b = Neg(a) _g=F @/gpu:0", "spans devices"),
        ("k = NoOp() @/cpu:1; a = Neg(x) _g=F @/cpu:0; b = Neg(a) _g=F _class=[loc:@k]", "spans d"),
        (SWITCH + "a = Neg(s) _g=F; b = Neg(s:1) _g=F; m = Merge(a, b)", "spans branches"),
        (LOOP.replace("(s) _g=F", "(s)"), "loop frames"),
        (LOOP.replace("=f _g=F", "=f"), "loop frames"),
    ],
)
def test_a_group_that_no_call_could_stand_for_is_refused(picture, message):
    picture = "; ".join(["x = Placeholder()", *sorted(lines(picture))])
    with pytest.raises(InvalidInput, match=message):
        run(picture, GROUP)


def test_a_group_may_hold_a_whole_loop_or_lie_in_one_branch():
    assert_same(run(LOOP, GROUP), LOOP, ["out:0"])
    picture = f"x = Placeholder(); {SWITCH} k = Const() _g=F; a = Sub(s, k) _g=F; m = Merge(a, s:1)"
    for taken in (False, True):
        assert_same(run(picture, GROUP), picture, ["m:0"], x=X, p=taken)


CLASH = """
    def F(a) -> (e)
        e = Exp(a)
    x = Placeholder(); old = F(x); new = Tanh(old) _g=F; out = Neg(new)
"""


def test_a_different_function_of_the_same_name_is_an_error():
    with pytest.raises(InvalidInput, match="Two different functions would be named 'F'"):
        run(CLASH, GROUP)


def test_reuse_never_overwrites_a_function_that_others_call():
    result = run(CLASH, f"{GROUP},reuse=true")
    assert "e = Exp(a)" in function(result, "F")
    assert "new = Tanh(old_0_arg)" in function(result, "F_.*")
    assert_same(result, CLASH, ["out:0"], x=X)


@pytest.mark.parametrize("reuse", ["false", "true"])
def test_an_equal_function_is_shared(reuse):
    graph = pictures.graph("x = Placeholder(); a = Neg(x) _g=F; out = Neg(a)")
    first = run(graph, GROUP)
    graph.library.CopyFrom(pictures.parsed(first).library)
    assert run(graph, f"{GROUP},reuse={reuse}").graph == first.graph


def test_groups_inside_functions_do_not_clash():
    picture = """
        def yes(a) -> (n)
            n = Neg(a) _g=F
        def no(a) -> (n)
            n = Exp(a) _g=F
        x = Placeholder(); p = Placeholder(bool[]); z = If(p, x) then_branch=yes else_branch=no
    """
    result = run(picture, GROUP)
    assert "F = F(a)" in function(result, "no_.*") | function(result, "yes_.*")
    assert len(functions(result)) == 6
    for taken in (False, True):
        assert_same(result, picture, ["z:0"], x=X, p=taken)


def test_a_hook_reorders_and_renames():
    picture = """
        x = Placeholder(); y = Placeholder()
        a = Sub(x, y) _g=F; b = Exp(a) _g=F; out = Sub(a, b)
    """

    def hook(subgraph, call):
        subgraph.sort_args(lambda arg: arg.name != "y_0_arg")
        subgraph.sort_results(lambda tensor: tensor.node.name != "b")
        call.op, call.attrs = "G", {"_seen": attrs.encode("bool", True)}

    graph = pictures.graph(picture)
    work, _ = read_unit(read_input(graph.SerializeToString(), Options()), Options())
    encapsulate_subgraphs(work.graph, "_g", work.importer, hook)
    result = protos.serialize(Exporter().graph_def(work.graph, work.importer.library))
    assert nodes(result, "_seen") >= lines("F = G(y, x) _seen=true; out = Sub(F:1, F)")
    assert signature(result, "G") == (
        "def G(y_0_arg: float32, x_0_arg: float32) -> (b_0_retval=b, a_0_retval=a)"
    )


def test_dumps_do_not_change_the_result():
    picture = """
        def main(v: resource, w: resource, x) -> () ^a ^b
            n = Neg(x); a = AssignAddVariableOp(v, n); b = AssignAddVariableOp(w, n)
    """
    options = {"function": "main", "args": (*["resource:float32[2]"] * 2, "float32[2]")}
    plain = run(picture, **options)
    assert "cluster_0/effect = NoOp(^cluster_0)" in function(plain, "main")
    assert run(picture, dump_passes=True, **options).graph == plain.graph


CLUSTER = """
    V = VarHandleOp(float32[2]); X = Placeholder(); S = Placeholder(int32[2])
    r = ReadVariableOp(V) _XlaCluster=c; m = Mul(r, X) _XlaCluster=c
    y = Reshape(m, S) _XlaCluster=c; out = Neg(y)
"""


def test_a_cluster_takes_constants_first_and_resources_last():
    result = run(CLUSTER, "encapsulate-clusters", targets=("cpu",))
    assert nodes(result, *COUNTS) > {
        "c = c(S, X, V) _XlaCompiledKernel=true _XlaNumConstantArgs=1 _XlaNumResourceArgs=1"
    }
    (cluster,) = result.report.clusters
    assert [each.kind for each in cluster.arguments] == ["constant", "argument", "resource"]
    assert (cluster.function, cluster.missing_feeds, cluster.binding.key) == ("c", ["S"], "")


def test_a_cluster_with_known_shapes_is_lowered():
    picture = CLUSTER.replace("Placeholder(int32[2])", "Const([2, 1])")
    result = run(picture, "encapsulate-clusters", "launch", targets=("cpu",))
    assert "c = XlaLaunch(S, X, V)" in nodes(result)
    assert b"tensor<2x1xf32>" in result.programs[0].lowered.stablehlo


def test_a_cluster_with_a_host_op_is_never_given_to_the_compiler():
    picture = """
        k = Const("1.5") _XlaCluster=c; n = StringToNumber(k) _XlaCluster=c; out = Neg(n)
    """
    (program,) = run(picture, "encapsulate-clusters", targets=("cpu",)).programs
    assert (program.function, program.lowered) == (b"", None)


def test_a_variable_that_must_be_constant_is_refused():
    picture = """
        V = VarHandleOp(int32[1]); X = Placeholder()
        s = ReadVariableOp(V) dtype=int32 _XlaCluster=c; y = Reshape(X, s) _XlaCluster=c
    """
    with pytest.raises(InvalidInput, match="needs the variable 'V:0' as a constant"):
        run(picture, "encapsulate-clusters")


def test_a_tpu_graph_is_left_alone():
    picture = CLUSTER + '    key = Const("k"); t = TPUExecute(key) Tresults=[]'
    assert nodes(run(picture, "encapsulate-clusters"), *COUNTS) == nodes(pictures.graph(picture))


def marked(picture):
    shown = pictures.parsed(run(picture, "encapsulate-clusters")).node
    flags = {each.name: pictures.attr(each, "_XlaHasReferenceVars") for each in shown}
    assert None not in flags.values()
    return {name for name, flag in flags.items() if flag}


def test_reference_marks_spread_forward_and_then_back():
    assert marked("""
        k = Const(); v = VariableV2(^k); i = Identity(v); n = Neg(i); add = AddV2(n, k)
        other = Neg(k)
    """) == {"k", "v", "i", "n", "add"}
    assert marked("k = Const(); n = Neg(k); add = AddV2(n, k)") == set()


def test_a_call_that_holds_a_reference_is_marked():
    assert marked("""
        def holds() -> (n)
            v = VariableV2(); n = Neg(v)
        def plain() -> (k)
            k = Const()
        a = PartitionedCall() f=holds; b = plain()
    """) == {"a"}
