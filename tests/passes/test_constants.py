"""Which arguments must be compile-time constants."""

import pytest

from graphkiln.analysis import constants
from graphkiln.errors import InvalidInput
from graphkiln.ir.serde.files import read_input
from graphkiln.options import Options
from graphkiln.rewrite import read_unit
from tests.passes import pictures

RESHAPE = """
def reshape(t, s: int32) -> (r)
    r = Reshape(t, s)
"""
LOOP = """
def go_on(t, s: int32, u: int32) -> (yes)
    yes = Const(True)
def turn(t, s: int32, u: int32) -> (by_u, same, negated)
    by_s = Reshape(t, s); by_u = Reshape(by_s, u); same = Identity(s); negated = Neg(u)
def idle(t, s: int32, u: int32) -> (t, s, negated)
    negated = Neg(u)
"""


def main_of(picture):
    options = Options(function="main", targets=())
    request = read_input(pictures.graph(picture).SerializeToString(), options)
    return read_unit(request, options)[0].graph


def needed(picture):
    """Each constant argument, with the op that is the reason."""
    return {arg.name: why.name for arg, why in constants.constant_args(main_of(picture)).items()}


def test_a_shape_asks_nothing_of_its_input():
    assert needed("""
def main(a0: int32, a1: int32, a2: int32, a3: int32) -> (out)
    shape = Shape(a0); add = Add(shape, a1); reshape = Reshape(a2, add)
    sum = Sum(a3, a3); out = Mul(reshape, sum)
""") == {"a1": "reshape", "a3": "sum"}


def test_a_constant_result_needs_all_its_inputs():
    assert needed("""
def main(a0: int32, a1: int32, a2) -> (out)
    x = Reshape(a0, a1); out = Reshape(a2, x)
""") == {"a0": "out", "a1": "out"}


@pytest.mark.parametrize(
    "call",
    ["PartitionedCall(t, s) f=reshape", "StatefulPartitionedCall(t, s) f=reshape", "reshape(t, s)"],
)
def test_every_kind_of_call_is_entered(call):
    assert needed(f"{RESHAPE}def main(t, s: int32) -> (out)\n    out = {call}") == {"s": "r"}


@pytest.mark.parametrize(
    ("override", "expected"), [("", {"a1": "out"}), ("_XlaCompileTimeConstantInputs=[]", {})]
)
def test_a_control_edge_carries_no_demand_and_an_empty_override_makes_none(override, expected):
    picture = f"""
def main(a0: int32, a1: int32) -> (out)
    c = Const(1, ^a0); add = Add(a1, c); out = Reshape(a1, add) {override}
"""
    assert needed(picture) == expected


def test_an_override_names_inputs():
    assert needed("""
def main(a0, a1) -> (out)
    out = Add(a0, a1) _XlaCompileTimeConstantInputs=[x]
""") == {"a0": "out"}


def test_an_override_that_is_no_list_of_names_is_refused():
    with pytest.raises(InvalidInput, match="not a list of input names"):
        needed("def main(a) -> (out)\n    out = Neg(a) _XlaCompileTimeConstantInputs=3")


def test_an_if_needs_what_either_branch_does():
    assert needed("""
def one(t, s: int32, u: int32) -> (by_s)
    by_s = Reshape(t, s)
def other(t, s: int32, u: int32) -> (by_u)
    by_u = Reshape(t, u)
def main(p: bool, t, s: int32, u: int32) -> (out)
    out = If(p, t, s, u) then_branch=one else_branch=other
""") == {"s": "by_s", "u": "by_u"}


def test_a_loop_needs_only_what_it_leaves_alone():
    assert needed(f"""{LOOP}
def main(t, s: int32, u: int32) -> (loop)
    loop = While(t, s, u) cond=go_on body=turn
""") == {"s": "by_s"}


def test_a_demand_crosses_a_loop_only_for_what_it_leaves_alone():
    assert needed(f"""{LOOP}
def main(t, s: int32, u: int32) -> (b)
    loop = While(t, s, u) cond=go_on body=idle; a = Reshape(t, loop:1); b = Reshape(a, loop:2)
""") == {"s": "a"}


def test_a_size_that_a_loop_changes_is_found_before_anything_is_compiled():
    picture = f"""{LOOP}
t = Placeholder(float32[1]); one = Const([1]); loop = While(t, one, one) cond=go_on body=turn
"""
    reasons = {each.node: each.code for each in pictures.run(picture).report.host_ops}
    assert reasons["by_u"].startswith("dynamic_")


def test_identities_are_crossed_unmarked_and_a_filter_stops_a_demand():
    body = main_of("""
def main(t, s: int32, u: int32) -> (out)
    neg = Neg(s); both = IdentityN(neg, u); same = Identity(both); out = Reshape(t, same)
""")

    def marked(follows):
        return {node.name for node in constants.constant_nodes(body, follows=follows)}

    assert marked(None) == {"neg", "s"}
    assert marked(lambda tensor, reader: reader.name != "neg") == {"neg"}
    assert marked(lambda tensor, reader: reader.name != "same") == set()


def test_a_recursive_function_is_refused():
    graph = pictures.graph(f"{RESHAPE}def main(t, s: int32) -> (out)\n    out = reshape(t, s)")
    graph.library.function[1].node_def[0].op = "main"
    with pytest.raises(InvalidInput, match=r"(?i)recurs|itself"):
        pictures.run(graph, function="main")
