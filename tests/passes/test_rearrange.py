"""Resources go last, and stop being results."""

import pytest
import tensorflow as tf

from graphkiln.errors import InvalidInput
from graphkiln.ir import attrs
from tests.passes import pictures
from tests.passes.pictures import lines, nodes, signature
from tests.support.functions import load_function
from tests.support.graphs import session

PASS = "rearrange-arguments"
INPUTS = "r = VarHandleOp(float32[]); b = Placeholder(bool[]); p = Placeholder(bool[])\n"
READERS = "flag = LogicalNot(n:{}); value = ReadVariableOp(n:{})\n"
SWAP = "def f1(r: resource, b: bool) -> (b, r)\n"
LOOP = """
def cond(r: resource, b: bool) -> (b)
def body(r: resource, b: bool) -> (r, b)
n = While(r, b) cond=cond body=body output_shapes=[?,[]] _read_only_resource_inputs=[0]
"""


def rearranged(picture, *passes, fetches=("flag", "value")):
    return pictures.run(INPUTS + picture, *passes or [PASS], fetches=fetches)


def test_an_if_takes_its_resource_last_and_does_not_return_it():
    choice = "n = If(p, r, b) then_branch=f1 else_branch=f1 output_shapes=[[],?]\n"
    result = rearranged(SWAP + choice + READERS.format(0, 1))
    assert nodes(result, "then_branch", "else_branch", "Tout", "output_shapes") >= lines("""
        n = If(p, b, r) then_branch=f1_rearrange_0 else_branch=f1_rearrange_1 Tout=[bool] output_shapes=[[]]
        flag = LogicalNot(n); value = ReadVariableOp(r, ^n)
    """)  # noqa: E501
    for name in ("f1_rearrange_0", "f1_rearrange_1"):
        assert signature(result, name) == f"def {name}(b: bool, r: resource) -> (out0=b)"


def test_a_while_stays_valid_for_plain_tensorflow():
    result = rearranged(LOOP + READERS.format(1, 0))
    assert nodes(result, "output_shapes", "_read_only_resource_inputs") >= lines("""
        n = While(b, r) output_shapes=[[],?] _read_only_resource_inputs=[1]
        flag = LogicalNot(n); value = ReadVariableOp(r, ^n)
    """)
    assert signature(result, "cond_rearrange_0").endswith("(b: bool, r: resource) -> (out0=b)")
    assert signature(result, "body_rearrange_0").endswith("-> (out1=b, out0=r)")


def test_a_while_for_xla_only_loses_its_resource_results_and_nothing_may_follow():
    picture, xla_only = LOOP + READERS.format(1, 0), f"{PASS}:xla-only=true"
    result = rearranged(picture, xla_only)
    assert "n = While(b, r) T=[bool,resource]" in nodes(result, "T")
    assert signature(result, "body_rearrange_0").endswith("(b: bool, r: resource) -> (out1=b)")
    with pytest.raises(InvalidInput, match="functions cannot follow xla-only"):
        rearranged(picture, xla_only, "functions")


@pytest.mark.parametrize("order", ["r, s, b", "b, r, s"])
def test_a_while_that_swaps_resources_is_refused(order):
    args = (
        order.replace("r", "r: resource", 1).replace(" s", " s: resource").replace("b", "b: bool")
    )
    picture = f"""
def cond({args}) -> (b)
def body({args}) -> ({order.translate(str.maketrans("rs", "sr"))})
s = VarHandleOp(float32[]); n = While({order}) cond=cond body=body
"""
    with pytest.raises(InvalidInput, match=r"does not hand its resource \d on unchanged"):
        rearranged(picture, fetches=("n",))


def test_branches_that_return_different_resources_are_refused():
    picture = """
def first(r: resource, s: resource) -> (r)
def second(r: resource, s: resource) -> (s)
s = VarHandleOp(float32[]); n = If(p, r, s) then_branch=first else_branch=second
value = ReadVariableOp(n)
"""
    with pytest.raises(InvalidInput, match="do not all return one and the same argument"):
        rearranged(picture, fetches=("value",))


def test_a_case_and_a_call_keep_their_attributes_and_control_outputs():
    picture = """
def f(r: resource, b: bool) -> (b, same) ^set _noinline=true
    one = Const(1.0); set = AssignVariableOp(r, one); same = Identity(r)
i = Placeholder(int32[]); m = Case(i, r, b) branches=[f,f]
c = StatefulPartitionedCall(m:1, m) f=f; n = f(c:1, c)
"""
    result = rearranged(picture + READERS.format(0, 1))
    assert nodes(result) >= lines("""
        m = Case(i, b, r); c = StatefulPartitionedCall(m, r, ^m); n = f_rearrange_3(c, r, ^c)
        flag = LogicalNot(n); value = ReadVariableOp(r, ^n)
    """)
    assert signature(result, "f_rearrange_2", "_noinline").endswith("^same ^set _noinline=true")


def test_stateful_calls_are_inlined():
    result = rearranged(SWAP + "n = StatefulPartitionedCall(r, b) f=f1\n" + READERS.format(0, 1))
    assert nodes(result) >= lines("flag = LogicalNot(b); value = ReadVariableOp(r)")


def test_a_fetched_node_keeps_its_outputs_in_order():
    result = rearranged(LOOP, fetches=("n:1",))
    assert "n = IdentityN(r, n/rearranged, ^n/rearranged)" in nodes(result)
    with session(result.graph) as run:
        assert not run("n:1", {"b:0": False})


STEP = """
def add(v: resource, x: float32) -> (done, x) ^add
    add = AssignAddVariableOp(v, x); done = Identity(v, ^add)
def double(v: resource, x: float32) -> (v, twice)
    twice = AddV2(x, x)
def cond(v: resource, i: int32, x: float32) -> (more)
    three = Const(3); more = Less(i, three)
def body(v: resource, i: int32, x: float32) -> (pick, next, sum)
    one = Const(1); next = AddV2(i, one); second = Equal(i, one)
    pick = If(second, v, x) then_branch=double else_branch=add
    now = ReadVariableOp(pick); sum = AddV2(now, pick:1)
def step(x: float32, v: resource) -> (loop:2, last)
    zero = Const(0); loop = While(v, zero, x) cond=cond body=body; last = ReadVariableOp(loop)
"""


def stepped(graph, launched):
    """The results of `step`, and the variable after it."""
    library, variable = pictures.parsed(graph), tf.Variable(1.0)
    if launched:
        (inner,) = (each for each in library.library.function if each.signature.name == "step")
        inner.signature.name = f"step_{abs(hash(graph))}"
        caller = pictures.graph("""
def step(x: float32, v: resource) -> (run, run:1)
    run = XlaLaunch(x, v) Tconstants=[] Targs=[float32] Nresources=1 Tresults=[float32,float32] function=f
""").library.function[0]  # noqa: E501
        caller.node_def[0].attr["function"].ParseFromString(
            attrs.encode("func", inner.signature.name)
        )
        library.library.function.append(caller)
    results = load_function(library.SerializeToString(), "step")(
        [tf.constant(2.0), variable.handle]
    )
    return [float(each) for each in (*results, variable)]


@pytest.mark.parametrize(("xla_only", "launched"), [(False, False), (False, True), (True, True)])
def test_nested_control_flow_gives_the_originals_results(xla_only, launched):
    # Functions are registered by name, so each case has its own.
    picture = STEP
    for name in ("add", "double", "cond", "body"):
        unique = f"{name}_{xla_only}_{launched}"
        picture = picture.replace(f"def {name}(", f"def {unique}(").replace(
            f"={name}", f"={unique}"
        )
    result = pictures.run(picture, f"{PASS}:xla-only={str(xla_only).lower()}", function="step")
    assert "loop = While(zero, x, v)" in pictures.function(result, "step")
    original = pictures.graph(picture).SerializeToString()
    assert stepped(result.graph, launched) == stepped(original, False) == [29.0, 16.0, 16.0]
