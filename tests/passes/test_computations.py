"""Explicit computations, as functions and as launches."""

import numpy as np
import pytest

from graphkiln.errors import InvalidInput
from tests.passes import pictures
from tests.passes.pictures import functions, lines, nodes, run, signature
from tests.support.graphs import session

STEPS = ("encapsulate-computations", "launch-computations")
COUNTS = ("Tconstants", "Targs", "Nresources", "Tresults")


def tagged(picture):
    """`!` stands for the tag."""
    return picture.replace("!", "_xla_compile_id=launch0")


LAUNCH = tagged("""
    A = Placeholder(int32[]); B = Placeholder(); C = Placeholder(int32[]); D = Placeholder()
    U = VarHandleOp(); V = VarHandleOp(); W = VarHandleOp()
    ReadW = ReadVariableOp(W) ! @/cpu:0; ReadV = ReadVariableOp(V) !; ReadU = ReadVariableOp(U) !
    F = AddV2(ReadV, ReadW) !; G = AddV2(F, D) !; E = AddV2(A, C) !; B_identity = Identity(B) !
    out3 = XlaClusterOutput(ReadU); out2 = XlaClusterOutput(G); out1 = XlaClusterOutput(E)
    out0 = XlaClusterOutput(B_identity)
    a = Neg(out0); b = Neg(out0); c = Neg(out0); d = Neg(out1); e = Neg(out2); f = Neg(out3)
""")


def test_arguments_and_results_are_sorted():
    result = run(LAUNCH, STEPS[0])
    call, (name,) = pictures.node(result, "launch0"), functions(result)
    assert signature(result, r"launch0_\d+") == (
        f"def {name}(a_0_arg: int32, b_0_arg: float32, c_0_arg: int32, d_0_arg: float32, "
        "u_0_arg: resource, v_0_arg: resource, w_0_arg: resource) -> "
        "(b_identity_0_retval=B_identity, e_0_retval=E, g_0_retval=G, readu_0_retval=ReadU)"
    )
    assert (call.op, "".join(call.input)) == (name, "ABCDUVW")
    assert pictures.attr(call, "_variable_start_index") == 4
    assert pictures.attr(call, "_xla_compile_id") == b"launch0"


@pytest.mark.parametrize("in_one_request", [True, False])
def test_the_launch_replaces_the_call_and_its_outputs(in_one_request):
    halfway = pictures.parsed(run(LAUNCH, STEPS[0]))
    result = run(LAUNCH, *STEPS) if in_one_request else run(halfway, STEPS[1])
    assert nodes(result, *COUNTS, "_xla_compile_id", "@") > lines("""
        a = Neg(launch0); b = Neg(launch0); c = Neg(launch0)
        d = Neg(launch0:1); e = Neg(launch0:2); f = Neg(launch0:3)
    """) | {
        "launch0 = XlaLaunch(A, B, C, D, U, V, W) Tconstants=[] Targs=[int32,float32,int32,float32]"
        " Nresources=3 Tresults=[float32,int32,float32,float32] @/cpu:0"
    }
    assert not any("XlaClusterOutput" in line for line in nodes(result))


def test_a_copy_gets_the_same_function():
    graph = pictures.graph(LAUNCH)
    first = run(graph, STEPS[0])
    graph.library.CopyFrom(pictures.parsed(first).library)
    assert functions(run(graph, STEPS[0])) == functions(first)


def test_the_fingerprint_covers_operands_and_callees_but_not_the_order_of_control_edges():
    def name(controls="^a, ^b", operands="a, b", op="Neg"):
        picture = f"""
            def callee(t) -> (n)
                n = {op}(t)
            x = Placeholder(); a = callee(x) !; b = Exp(x) !
            s = AddV2({operands}, {controls}) !; out = XlaClusterOutput(s)
        """
        return pictures.node(run(tagged(picture), STEPS[0]), "launch0").op

    assert name() == name(controls="^b, ^a")
    assert len({name(), name(operands="b, a"), name(op="Exp")}) == 3


@pytest.mark.parametrize("in_one_request", [True, False])
def test_a_shape_is_passed_as_a_constant(in_one_request):
    picture = tagged("""
        a = Placeholder(); shape = Placeholder(int32[2])
        r = Reshape(a, shape) !; out = XlaClusterOutput(r)
    """)
    halfway = pictures.parsed(run(picture, STEPS[0]))
    result = run(picture, *STEPS) if in_one_request else run(halfway, STEPS[1])
    assert nodes(result, "Tconstants") > lines(
        "launch0 = XlaLaunch(shape, a) Tconstants=[int32]; out = Identity(launch0)"
    )
    with session(result.graph) as fetch:
        for shape in ([2, 1], [1, 2]):
            actual = fetch("out:0", {"a:0": [3, 4], "shape:0": shape})
            np.testing.assert_array_equal(actual, np.reshape([3, 4], shape))


def test_control_edges_are_kept():
    picture = tagged("""
        x = Placeholder(); k = NoOp(); n = Neg(x, ^k) !; out = XlaClusterOutput(n)
        after = NoOp(^out); later = NoOp(^n)
    """)
    result = run(picture, *STEPS)
    assert nodes(result) > lines(
        "launch0 = XlaLaunch(x, ^k); after = NoOp(^launch0); later = NoOp(^launch0)"
    )
    assert {(each.source, each.waiter) for each in result.report.control_edges} == {
        ("k", "n"),
        ("n", "later"),
    }


@pytest.mark.parametrize(
    ("picture", "steps", "message"),
    [
        ("n = Neg(x) !; y = Exp(n)", STEPS, "'y' .* reads 'n:0' of the computation 'launch0'"),
        ("n = Neg(x) !; y = Exp(n) _xla_compile_id=other", STEPS, "does not declare it"),
        ("g = GuaranteeConst(x); n = Neg(g) !", STEPS, "'g:0', which is a guaranteed constant"),
        ("n = Neg(x) !", STEPS[1:], "run encapsulate-computations first"),
    ],
)
def test_bad_computations_are_refused(picture, steps, message):
    with pytest.raises(InvalidInput, match=message):
        run(tagged(f"x = Placeholder(); {picture}"), *steps)
