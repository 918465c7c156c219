"""The reference runner, on host-compute graphs written by hand, right and broken."""

import re
import time

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.ir import protos
from graphkiln.verify.reference_runtime.runner import LoadedGraph, LoadError, Raised
from tests.passes import pictures

X = np.float32([1, 2])
FIRST = "_xla_token_input_nodes=[_xla_token_arg_node]"
BACK = "Toutputs=[float32] shapes=[[2]] ancestors=[] shape_inference_graph="
NOTHING_BACK = "Toutputs=[] shapes=[] ancestors=[] shape_inference_graph="
HOST = "device_ordinal=0"
AROUND = """
x = Placeholder(float32[2])
key = Placeholder(string[2]) _host_compute_call_node=F
y = Identity(F)
"""

ONE_TRIP = f"""{AROUND}
def device(a) -> (out)
    negated = Neg(a)
    trip = XlaHostCompute(negated) key=k {BACK} {FIRST}
    out = AddV2(trip, a)
recv = _XlaRecvAtHost(key) key=k Toutputs=[float32] {HOST}
host = Square(recv)
send = _XlaSendFromHost(host, key) key=k {HOST}
sequencer = NoOp(^recv, ^send) _xla_host_transfer_sequencer=F
F = device(x, ^sequencer)
"""

# The host needs the first trip's value for the second, which the device cannot see.
TWO_TRIPS = f"""{AROUND}
def device(a) -> (out) ^one
    one = XlaHostCompute(a) key=k1 {NOTHING_BACK} {FIRST}
    out = XlaHostCompute(^one) key=k2 {BACK} _xla_token_input_nodes=[_xla_token_arg_node,one]
recv = _XlaRecvAtHost(key) key=k1 Toutputs=[float32] {HOST}
host = Square(recv)
send = _XlaSendFromHost(host, key) key=k2 {HOST}
sequencer = NoOp(^recv, ^send) _xla_host_transfer_sequencer=F
F = device(x, ^sequencer)
"""

LOOP = f"""{AROUND}
def cond(i: int32, a) -> (more)
    three = Const(3)
    more = Less(i, three)
    tell = XlaSendToHost(more) key=more_dtoh_0 {FIRST}
def body(i: int32, a) -> (next, trip)
    one = Const(1)
    next = AddV2(i, one)
    trip = XlaHostCompute(a) key=k {BACK} {FIRST}
def device(a) -> (loop:1)
    zero = Const(0)
    loop = While(zero, a) cond=cond body=body {FIRST} _lower_using_switch_merge=true
def host_cond(key: string) -> (more)
    more = _XlaRecvAtHost(key) key=more Toutputs=[bool] {HOST}
def host_body(key: string) -> (same) ^send
    recv = _XlaRecvAtHost(key) key=k Toutputs=[float32] {HOST}
    host = AddV2(recv, recv)
    send = _XlaSendFromHost(host, key) key=k {HOST}
    same = Identity(key)
host_loop = While(key) cond=host_cond body=host_body parallel_iterations=1
sequencer = NoOp(^host_loop) _xla_host_transfer_sequencer=F
F = device(x, ^sequencer)
"""

VARIABLE = f"""{AROUND}
def device(a, v: resource) -> (out)
    update = AssignAddVariableOp(v, a)
    trip = XlaHostCompute(a, ^update) key=k {BACK} {FIRST}
    out = Identity(trip)
v = VarHandleOp(float32[2])
recv = _XlaRecvAtHost(key) key=k Toutputs=[float32] {HOST}
host = ReadVariableOp(v, ^recv)
send = _XlaSendFromHost(host, key) key=k {HOST}
sequencer = NoOp(^recv, ^send) _xla_host_transfer_sequencer=F
F = device(x, v, ^sequencer)
"""


def edited(picture, *edits):
    for old, new in edits:
        assert old in picture
        picture = picture.replace(old, new)
    return picture


def load(picture, variables=()):
    return LoadedGraph(protos.serialize(pictures.graph(picture)), variables)


def results(picture, *feeds):
    """Of three steps in one session, unless `feeds` gives others."""
    with load(picture).session() as session:
        found = [session.run(["y:0"], [], {"x:0": x}) for x in feeds or (X, X, X)]
    return [each if isinstance(each, Raised) else each[0].tolist() for each in found]


def test_the_two_sides_meet_by_their_key():
    graph = load(ONE_TRIP)
    with graph.session() as session:
        assert session.run(["y:0"], [], {"x:0": X})[0].tolist() == [2, 6]
    assert graph.transferred == 2


@pytest.mark.parametrize(
    "call",
    [
        "XlaLaunch(x, ^sequencer) function=device Tconstants=[] Targs=[float32]",
        "StatefulPartitionedCall(x, ^sequencer) f=device",
    ],
)
def test_any_kind_of_call_starts_the_device(call):
    assert results(edited(ONE_TRIP, ("device(x, ^sequencer)", call))) == [[2, 6]] * 3


def test_a_token_orders_two_trips():
    assert results(TWO_TRIPS) == [[1, 4]] * 3


def test_a_control_edge_in_place_of_that_token_is_a_deadlock():
    first, *_ = results(edited(TWO_TRIPS, ("_xla_token_arg_node,one", "_xla_token_arg_node")))
    assert first.message == (
        "Deadlock: 'one' on the device waits for its turn after 'out' on the device; "
        "'out' on the device waits for the key 'k2_htod_0'; "
        "'recv' on the host waits for the key 'k1_dtoh_0'."
    )


def test_the_steps_take_both_orders_that_the_tokens_allow():
    reversed_ = edited(
        TWO_TRIPS,
        ("_xla_token_arg_node,one", "_xla_token_arg_node"),
        ("(out) ^one", "(one) ^out"),
        (f"XlaHostCompute(a) key=k1 {NOTHING_BACK}", f"XlaHostCompute() key=k2 {BACK}"),
        (f"XlaHostCompute(^one) key=k2 {BACK}", f"XlaHostCompute(a) key=k1 {NOTHING_BACK}"),
    )
    lucky, unlucky, _ = results(reversed_)
    assert lucky == [1, 4]
    assert unlucky.message.startswith("Deadlock")


def test_a_loop_runs_in_step_on_both_sides():
    assert results(LOOP) == [[8, 16]] * 3


def test_the_device_may_receive_by_itself():
    alone = edited(
        TWO_TRIPS,
        (f"XlaHostCompute(^one) key=k2 {BACK}", "XlaRecvFromHost(^one) key=k2_htod_0 shape=[2]"),
    )
    assert results(alone) == [[1, 4]] * 3


def test_calls_that_overlap_keep_their_values_apart():
    head, top = ONE_TRIP.removeprefix(AROUND).split("recv = ")
    inner = "".join(f"    {line}\n" for line in f"recv = {top}".splitlines())
    twice = f"""{head}
def both(x) -> (F)
    key = Placeholder(string[2]) _host_compute_call_node=F
{inner}
x = Placeholder(float32[2]); other = Neg(x); first = both(x); second = both(other)
y = Sub(first, second)
"""
    assert results(twice) == [[2, 4]] * 3


def test_more_ops_may_wait_than_there_are_threads():
    count = 40
    trips = "; ".join(
        f"t{i + 1} = XlaHostCompute(t{i}) key=k{i} {BACK} {FIRST}" for i in range(count)
    )
    hosts = "\n".join(
        f"r{i} = _XlaRecvAtHost(key) key=k{i} Toutputs=[float32] {HOST}; h{i} = AddV2(r{i}, x); "
        f"s{i} = _XlaSendFromHost(h{i}, key) key=k{i} {HOST}"
        for i in range(count)
    )
    chain = f"""{AROUND}
def device(t0) -> (t{count})
    {trips}
{hosts}
sequencer = NoOp({", ".join(f"^s{i}" for i in range(count))}) _xla_host_transfer_sequencer=F
F = device(x, ^sequencer)
"""
    assert results(chain) == [[41, 82]] * 3


def test_slow_host_ops_are_no_deadlock():
    def slow(value):
        time.sleep(0.03)
        return value

    with tf.Graph().as_default():
        token = tf.numpy_function(slow, [X], tf.float32).op.get_attr("token").decode()
        chain = "; ".join(
            f"h{i + 1} = PyFunc(h{i}) token={token} Tout=[float32]" for i in range(25)
        )
        slowed = edited(ONE_TRIP, ("host = Square(recv)", f"h0 = Square(recv); {chain}"))
        assert results(edited(slowed, ("(host, key)", "(h25, key)")), X) == [[2, 6]]


def test_a_host_error_is_passed_on_and_the_next_step_works():
    check = "host = CheckNumerics(recv) message=bad"
    bad, good = results(edited(ONE_TRIP, ("host = Square(recv)", check)), X * np.inf, X)
    assert bad.kind == "InvalidArgumentError"
    assert good == [0, 0]


def test_a_failed_assertion_in_a_host_loop_ends_the_device_s_loop():
    check = "no = Const(False); check = Assert(no, recv); host = AddV2(recv, recv, ^check)"
    failed = results(edited(LOOP, ("host = AddV2(recv, recv)", check)))
    assert {each.kind for each in failed} == {"InvalidArgumentError"}


def test_an_error_deep_in_host_functions_is_not_masked_by_those_that_it_cancels():
    deep = edited(
        LOOP,
        ("host_body(key: string) -> (same)", "inner(key: string) -> (same) _noinline=true ^late"),
        (
            "host = AddV2(recv, recv)",
            f"late = _XlaRecvAtHost(key) key=never Toutputs=[float32] {HOST}; "
            "no = Const(False); check = Assert(no, recv); host = AddV2(recv, recv, ^check)",
        ),
        ("host_loop =", "def host_body(k: string) -> (same)\n    same = inner(k)\nhost_loop ="),
    )
    assert {each.kind for each in results(deep)} == {"InvalidArgumentError"}


def run_with_variable(picture):
    with load(picture, ["v"]).session() as session:
        session.assign_variables({"v": np.float32([10, 10])})
        result = session.run(["y:0"], [], {"x:0": X})
        return result, session.read_variables()["v"].tolist()


def test_the_host_sees_an_update_only_after_the_device_has_ended():
    (seen,), after = run_with_variable(VARIABLE)
    assert (seen.tolist(), after) == ([10, 10], [11, 12])


def test_the_device_does_not_see_the_host_s_update_and_does_not_undo_it():
    reading = edited(
        VARIABLE,
        ("update = AssignAddVariableOp(v, a)", "update = NoOp()"),
        ("out = Identity(trip)", "copy = Identity(trip); out = ReadVariableOp(v, ^copy)"),
        ("host = ReadVariableOp(v, ^recv)", "w = AssignVariableOp(v, recv); host = Neg(recv, ^w)"),
    )
    (seen,), after = run_with_variable(reading)
    assert (seen.tolist(), after) == ([10, 10], [1, 2])


@pytest.mark.parametrize(("answered", "after"), [(True, [10, 10]), (False, [11, 12])])
def test_a_failed_check_stops_an_update_only_if_the_device_awaits_an_answer(answered, after):
    check = "no = Const(False); check = Assert(no, recv); host = Identity(recv, ^check)"
    checked = edited(VARIABLE, ("host = ReadVariableOp(v, ^recv)", check))
    if not answered:
        checked = edited(checked, (BACK, NOTHING_BACK), ("Identity(trip)", "Identity(a, ^trip)"))
    result, found = run_with_variable(checked)
    assert (result.kind, found) == ("InvalidArgumentError", after)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            ("(key) key=k", "(key) key=other"),
            "'recv' on the host waits for the key 'other_dtoh_0'; "
            "nobody received the key 'k_dtoh_0' from 'trip' on the device",
        ),
        (("(host, key) key=k", "(host, key) key=other"), "waits for the key 'k_htod_0'"),
        (("^recv, ^send", "^recv"), "Deadlock: 'trip' on the device waits"),
        (("device(x, ^sequencer)", "device(x, ^sequencer, ^host)"), "Deadlock: 'recv' on the host"),
        (("shapes=[[2]]", "shapes=[[3]]"), "expects the shape [3] under the key 'k_htod_0'"),
        (("Square(recv)", "Cast(recv) DstT=int32"), "expects float32 under the key 'k_htod_0'"),
        (
            ("^send)", f"^send, ^again) _xla_host_transfer_sequencer=F\n"
             f"again = _XlaSendFromHost(x, key) key=k {HOST}\nunused = NoOp()"),
            "both use the key 'k_htod_0'",
        ),
        (
            ("^send)", f"^send, ^extra) _xla_host_transfer_sequencer=F\n"
             f"extra = _XlaSendFromHost(x, key) key=spare {HOST}\nunused = NoOp()"),
            "The step ended, and nobody received the key 'spare_htod_0' from 'extra'",
        ),
    ],
)  # fmt: skip
def test_a_broken_graph_says_what_is_wrong(edit, message):
    (raised,) = results(edited(ONE_TRIP, edit), X)
    assert raised.kind == "TransferError"
    assert message in raised.message


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("Square(recv)", "AsString(recv)"), "'send' on the host transfers a string"),
        (("shapes=[[2]]", "shapes=[]"), "needs either a shape for each result or a shape graph"),
        (("shapes=[[2]]", "shapes=[[?]]"), "not fully known"),
        ((FIRST, ""), "has no _xla_token_input_nodes"),
        (("_xla_token_arg_node", "negated"), "takes a token from 'negated'"),
        (("= Neg(a)", "= Neg(a); text = AsString(a)"), "XLA has no kernel for the AsString op"),
    ],
)
def test_what_xla_would_not_compile_is_not_loaded(edit, message):
    with pytest.raises(LoadError, match=re.escape(message)):
        load(edited(ONE_TRIP, edit))
