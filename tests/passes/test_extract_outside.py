"""Outside compilation of marked clusters: TensorFlow's scenarios, and where it goes wrong."""

import numpy as np
import pytest

from graphkiln.errors import InvalidInput
from tests.passes import pictures
from tests.passes.outside import MARK, TOKENS, X, assert_same, extracted, inside, ops, top
from tests.passes.pictures import attr, lines, node


def compute(result, group, function="F"):
    return node(result, f"outside_compilation_{group}_host_compute", function)


def tokens(node_def):
    names = (each.decode() for each in attr(node_def, TOKENS)[1:])
    return [
        each.removeprefix("outside_compilation_").removesuffix("_host_compute") for each in names
    ]


def test_one_group_with_control_edges_and_unknown_shapes():
    picture = """
        x = Placeholder(float32); C = Neg(x) #F; c = Abs(C) #F
        E = AddV2(C, c, ^c) #F ~O1
        f = Mul(C, E, ^E) #F; y = Exp(f)
    """
    result = extracted(picture)
    assert top(result) == lines("""
        x = Placeholder(); F = F(x, ^F_sequencer); y = Exp(F)
        F_key = Placeholder(); F_sequencer = NoOp(^O1_recv, ^O1_send)
        O1_recv = _XlaRecvAtHost(F_key)
        E = AddV2(O1_recv, O1_recv:1, ^O1_recv)
        O1_send = _XlaSendFromHost(E, F_key, ^E)
    """)
    assert inside(result, "F") == lines("""
        def F(x_0_arg: float32) -> (f_0_retval_retval=f) ^O1
        C = Neg(x_0_arg); c = Abs(C); O1 = XlaHostCompute(C, c, ^c); f = Mul(C, O1, ^O1)
    """)
    shapes = "_outside_compilation_shape_inference_F_F_O1"
    assert attr(compute(result, "O1"), "shape_inference_graph").name == shapes
    assert inside(result, shapes, "device_ordinal") >= lines("""
        F_key = Placeholder(); O1_recv = _XlaRecvAtHost(F_key) device_ordinal=0
        E = AddV2(O1_recv, O1_recv:1); O1_send = _XlaSendFromHost(E, F_key) device_ordinal=0
    """)
    assert_same(result, picture)


def test_attributes_are_tensorflows():
    result = extracted("x = Placeholder(); E = Neg(x) #F ~O1 @/cpu:0; f = Abs(E) #F; y = Exp(f)")
    key = b"host_compute_channel_F_F_O1"
    expected = {
        **{"Tinputs": (1,), "Toutputs": (1,), "key": key, "send_key": b"", "recv_key": b""},
        **{"ancestors": (), "cost_estimate_ns": 1000000, "tpu_core": 0, "shapes": ((2,),)},
        "_outside_compilation_subgraph": b"O1",
        "_xla_original_oc_node_name": b"outside_compilation_O1_host_compute",
        TOKENS: (b"_xla_token_arg_node",),
    }
    assert {name: attr(compute(result, "O1"), name) for name in expected} == expected
    for end in ("recv", "send"):
        transfer = node(result, f"outside_compilation_F_F_O1_{end}")
        names = ("key", "device_type", "device_ordinal", "_xla_has_host_transfer", "_xla", MARK)
        assert [attr(transfer, each) for each in names] == [key, b"TPU", 0, True, b"F", b"O1"]
    assert attr(node(result, "F_key_placeholder"), "_host_compute_call_node") == b"F"
    assert top(result, "shape", "_xla_host_transfer_sequencer", "@") > {
        "F_key = Placeholder() shape=[2]",
        "F_sequencer = NoOp(^O1_recv, ^O1_send) _xla_host_transfer_sequencer=F",
        "E = Neg(O1_recv)",
    }
    assert attr(node(result, "E"), "_xla_inferred_shapes") is None
    assert pictures.definition(result, "F").signature.is_stateful


def test_a_graph_input_travels_through_the_cluster_with_its_static_shape():
    result = extracted("A = Placeholder(float32[2]); E = Neg(A) #F ~O1; f = Abs(E) #F; y = Exp(f)")
    assert "O1 = XlaHostCompute(a_0_arg) shapes=[[2]]" in inside(result, "F", "shapes")
    assert pictures.functions(result) == {"F"}


def test_a_value_used_only_outside_is_still_sent_back():
    result = extracted("x = Placeholder(); C = Neg(x) #F; E = Abs(C) #F ~O1; y = Exp(E)")
    assert "def F(x_0_arg: float32) -> (e_0_retval_retval=O1) ^O1" in inside(result, "F")
    assert "y = Exp(F)" in top(result)


def test_an_edge_between_groups_stays_on_the_host():
    picture = """
        k = Const([1.0]) #F; a = Neg(k) #F ~"0"; b = Abs(a) #F ~"1"; c = Exp(b) #F; y = Exp(c)
    """
    result = extracted(picture, "encapsulate", "extract-outside:cores=0:1;1:0")
    assert top(result) >= lines("a = Neg(0_recv); b = Abs(a); 1_send = _XlaSendFromHost(b, F_key)")
    assert [ops(result).count(op) for op in ("_XlaRecvAtHost", "_XlaSendFromHost")] == [1, 1]
    assert inside(result, "F", "tpu_core", TOKENS) >= {
        f"0 = XlaHostCompute(k) tpu_core=1 {TOKENS}=[arg]",
        f"1 = XlaHostCompute(^0) tpu_core=0 {TOKENS}=[arg,0]",
    }


def test_a_control_edge_between_groups_gives_the_same_tokens():
    result = extracted("""
        k = Const([1.0]) #F; a = Neg(k) #F ~"0"; b = Abs(k, ^a) #F ~"1"; c = Exp(b) #F; y = Exp(c)
    """)
    assert f"1 = XlaHostCompute(k, ^0) {TOKENS}=[arg,0]" in inside(result, "F", TOKENS)
    assert "b = Abs(1_recv, ^a)" in top(result)


def test_three_groups():
    picture = """
        x = Placeholder(); C = Neg(x) #F; E = Abs(C) #F ~O1; f = Exp(E) #F
        G = Sin(C, ^E) #F ~O2; H = Cos(E, ^G) #F ~O3; y = Exp(f, ^H)
    """
    result = extracted(picture)
    assert [tokens(compute(result, each)) for each in ("O2", "O3")] == [["O1"], ["O1", "O2"]]
    assert ops(result).count("_XlaSendFromHost") == 1
    assert "H = Cos(E, ^G)" in top(result)


@pytest.mark.parametrize(
    ("group", "transfers"),
    [
        ("E = Abs(C) #F ~O1; f = Exp(C) #F", {"_XlaRecvAtHost"}),
        ("k = Const() #F ~O1; E = Abs(k) #F ~O1; f = Mul(C, E) #F", {"_XlaSendFromHost"}),
        ("E = NoOp() #F ~O1; f = Exp(C) #F", set()),
    ],
)
def test_idle_transfers_are_dropped(group, transfers):
    result = extracted(f"x = Placeholder(); C = Neg(x) #F; {group}; y = Exp(f, ^E)")
    assert {op for op in ops(result) if op.startswith("_Xla")} == transfers
    assert ("F_key = Placeholder()" in top(result)) == bool(transfers)


def test_nothing_marked_changes_nothing():
    picture = "x = Placeholder(); C = Neg(x) #F; y = Exp(C)"
    before = extracted(picture, "encapsulate")
    assert extracted(picture, "encapsulate", "extract-outside").graph == before.graph


def test_a_marked_constant_is_copied_for_compiled_readers():
    result = extracted("""
        x = Placeholder(); k = Const([2]) #F ~O1; r = Reshape(x, k) #F
        h = Reshape(r, k) #F ~O1; y = Exp(h)
    """)
    assert inside(result, "F") >= lines("k_1 = Const(); r = Reshape(x_0_arg, k_1)")
    assert "h = Reshape(O1_recv, k)" in top(result)


BRANCHES = """
def t(a) -> (out=b)
    i = Identity(a) ~"0"; b = Sin(i)
def e(a) -> (out=b)
    i = Identity(a){mark}; b = Cos(i)
x = Placeholder(); p = Placeholder({choice}); y = Exp(if)
"""
IF = "if = If(p, x) then_branch=t else_branch=e #F"


def test_if():
    picture = BRANCHES.format(mark=' ~"0"', choice="bool[]") + IF
    result = extracted(picture)
    assert inside(result, "F", "key", "then_branch", "else_branch", TOKENS) > {
        f"send_oc_if_pred_if = XlaSendToHost(p_0_arg) key=oc_if_pred_if_dtoh_0 {TOKENS}=[arg]",
        "if = If(p_0_arg, x_0_arg, ^send_oc_if_pred_if) then_branch=t_oc else_branch=e_oc "
        f"{TOKENS}=[send_oc_if_pred_if]",
    }
    assert top(result, "key", "Tin", "then_branch", "else_branch", MARK) > {
        f"recv_oc_if_pred_if = _XlaRecvAtHost(F_key) key=oc_if_pred_if {MARK}=oc_if_if",
        "oc_if_if = If(recv_oc_if_pred_if, F_key) Tin=[string] "
        "then_branch=oc_then_branch_host_if_t else_branch=oc_else_branch_host_if_e "
        f"{MARK}=oc_if_if",
    }
    assert inside(result, "oc_then_branch_host_if_t") == lines("""
        def oc_then_branch_host_if_t(key_arg: string) -> () ^F_t_oc_0_recv ^F_t_oc_0_send
        F_t_oc_0_recv = _XlaRecvAtHost(key_arg); i = Identity(F_t_oc_0_recv)
        F_t_oc_0_send = _XlaSendFromHost(i, key_arg)
    """)
    receive = node(result, "outside_compilation_F_t_oc_0_recv", "oc_then_branch_host_if_t")
    assert receive.attr["device_ordinal"].placeholder == "_device_ordinal"
    assert node(result, "oc_if_if").attr["then_branch"].func.attr["_device_ordinal"].HasField("i")
    assert attr(compute(result, "0", "t_oc"), "shapes") == ((2,),)
    assert {"t", "e"} < pictures.functions(result)
    for choice in (True, False):
        assert_same(result, picture, x=X, p=choice)


def test_a_branch_without_marks_keeps_its_function():
    result = extracted(BRANCHES.format(mark="", choice="bool[]") + IF)
    branches = [attr(node(result, "if", "F"), f"{each}_branch").name for each in ("then", "else")]
    assert branches == ["t_oc", "e"]
    assert attr(compute(result, "0", "t_oc"), "key") == b"host_compute_channel_F_t_oc_0"
    assert not pictures.definition(result, "oc_else_branch_host_if_e").node_def


def test_the_predicate_keeps_its_port_and_type():
    picture = BRANCHES.format(mark="", choice="int32[]")
    picture += "both = IdentityN(x, p) #F; if = If(both:1, x) then_branch=t else_branch=e #F"
    result = extracted(picture)
    assert "send_oc_if_pred_if = XlaSendToHost(both:1) Tinput=int32" in inside(
        result, "F", "Tinput"
    )
    assert_same(result, picture, x=X, p=np.int32(3))


def test_case():
    picture = BRANCHES.format(mark="", choice="int32[]") + "if = Case(p, x) branches=[e,t,t] #F"
    result = extracted(picture)
    assert "oc_case_if = Case(recv_oc_case_index_if, F_key)" in top(result)
    for index in (0, 2, 7):
        assert_same(result, picture, x=X, p=np.int32(index))


LOOP = """
def cond(i: int32, a) -> (more)
    n = Const(3); j = Identity(i){mark}; more = Less(j, n)
def body(i: int32, a) -> (next, b)
    one = Const(1); next = AddV2(i, one); h = Identity(a) ~"0"; b = Sin(h)
x = Placeholder(); z = Const(0) #F; while = While(z, x) cond=cond body=body #F; y = Exp(while:1)
"""


@pytest.mark.parametrize(("mark", "cond"), [(' ~"0"', "cond_oc"), ("", "cond_send_pred_added_0")])
def test_while(mark, cond):
    picture = LOOP.format(mark=mark)
    result = extracted(picture)
    assert f"while = While(z, x_0_arg) cond={cond} body=body_oc" in inside(
        result, "F", "cond", "body"
    )
    sender = "send_oc_while_cond_while = XlaSendToHost(more) key=oc_while_pred_while_dtoh_0"
    assert sender in inside(result, cond, "key")
    assert attr(node(result, "send_oc_while_cond_while", cond), "_XlaSharding")
    assert (
        "oc_while_while = While(F_key) cond=oc_cond_host_while_cond body=oc_body_host_while_body "
        "parallel_iterations=1"
    ) in top(result, "cond", "body", "parallel_iterations")
    returned = [
        dict(pictures.definition(result, f"oc_{each}_host_while_{each}").ret)
        for each in ("cond", "body")
    ]
    assert returned == [
        {"recv_oc_while_cond_ret_while": "recv_oc_while_cond_while:outputs:0"},
        {"recv_oc_while_body_ret_while": "key_arg"},
    ]
    assert_same(result, picture)


CALLEE = """
def fn(a) -> (out=b) _custom=kept
    i = Identity(a) ~"0"; b = Sin(i)
x = Placeholder()
"""


@pytest.mark.parametrize("call", ["fn(x)", "PartitionedCall(x) f=fn"])
def test_call(call):
    picture = f"{CALLEE}fn = {call} #F; y = Exp(fn)"
    result = extracted(picture)
    assert f"fn = fn_oc(x_0_arg) {TOKENS}=[arg]" in inside(result, "F", TOKENS)
    assert "oc_call_fn = oc_func_call_host_fn(F_key)" in top(result)
    assert pictures.definition(result, "fn_oc").attr["_custom"].s == b"kept"
    assert_same(result, picture)


def test_two_calls_of_one_function_have_keys_of_their_own():
    picture = f"{CALLEE}one = fn(x) #F; two = fn(one) #F; y = Exp(two)"
    result = extracted(picture)
    callees = [node(result, each, "F").op for each in ("one", "two")]
    assert len({attr(compute(result, "0", each), "key") for each in callees}) == 2
    assert_same(result, picture)


def test_a_group_that_is_left_and_entered_again_is_cut():
    picture = """
        x = Placeholder(); a = Neg(x) #F ~O; b = Sin(a) #F; c = Mul(a, b) #F ~O; y = Exp(c)
    """
    result = extracted(picture)
    assert inside(result, "F") > lines("O = XlaHostCompute(x_0_arg); O_0 = XlaHostCompute(b, ^O)")
    assert_same(result, picture)


def test_a_value_reaches_two_groups_without_a_trip_through_the_device():
    result = extracted("""
        x = Placeholder(); a = Neg(x) #F ~A; b = Sin(a) #F ~B; c = Cos(a) #F ~C
        d = Mul(b, c) #F; y = Exp(d)
    """)
    assert top(result) > lines("b = Sin(a); c = Cos(a)")
    assert attr(compute(result, "A"), "Toutputs") == ()


def test_effects_are_not_lost():
    result = extracted("""
        x = Placeholder(); v = VarHandleOp(); set = AssignVariableOp(v, x) #F
        s = AsString(x) #F ~O; show = PrintV2(s) #F ~O; y = NoOp(^set, ^show)
    """)
    assert set(pictures.definition(result, "F").control_ret) == {
        "set",
        "outside_compilation_O_host_compute",
    }
    result = extracted(
        "x = Placeholder(); a = Neg(x) #F; s = AsString(a) #F ~O; p = PrintV2(s) #F ~O"
    )
    assert any(each.startswith("F_sequencer = NoOp(") and "^p_1" in each for each in top(result))


def test_effects_keep_an_order_that_leads_through_compiled_ops():
    result = extracted("""
        x = Placeholder(); s = AsString(x) #F ~A; one = PrintV2(s) #F ~A; n = Neg(x, ^one) #F
        t = AsString(n) #F ~B; two = PrintV2(t) #F ~B; y = NoOp(^two)
    """)
    assert "t = AsString(B_recv, ^one)" in top(result)
    assert tokens(compute(result, "B")) == ["A"]


def test_strings_go_around_the_cluster():
    picture = """
        x = Placeholder(string[2]); n = StringToNumber(x) #F ~A; m = Neg(n) #F
        s = AsString(m) #F ~B; y = StringUpper(s)
    """
    result = extracted(picture)
    assert "def F() -> () ^A ^B" in inside(result, "F")
    assert top(result) > lines("n = StringToNumber(x); F_host_result = Identity(s, ^F)")
    assert_same(result, picture, x=np.array([b"1", b"2"], object))


def test_host_nodes_without_inputs_wait_for_the_pivot():
    picture = """
        x = Placeholder(); p = Placeholder(bool[]); s = Switch(x, p); {pivot} = Identity(s:1)
        a = Neg(s:1) #F; b = Abs(a) #F ~O; y = Merge(s, b)
    """
    assert "F_key = Placeholder(^F/pivot)" in top(extracted(picture.format(pivot="F/pivot")))
    with pytest.raises(InvalidInput, match="needs a node 'F/pivot'"):
        extracted(picture.format(pivot="other"))


@pytest.mark.parametrize(
    ("attribute", "passes"),
    [
        ("_XlaCluster", ["encapsulate-clusters", "extract-outside", "launch"]),
        ("_XlaCluster", ["encapsulate-clusters", "launch", "extract-outside"]),
        ("_xla_compile_id", ["encapsulate-computations", "extract-outside", "launch-computations"]),
        ("_xla_compile_id", ["encapsulate-computations", "launch-computations", "extract-outside"]),
    ],
)
def test_every_kind_of_cluster(attribute, passes):
    picture = """
        x = Placeholder(); t = Const("3"); v = VarHandleOp(); r = ReadVariableOp(v) #F
        n = StringToNumber(t) #F ~O; h = Mul(r, n) #F ~O; set = AssignAddVariableOp(v, h) #F
        b = AddV2(h, x, ^set) #F; out = Identity(b); y = Exp(out)
    """
    marked = picture.replace("#F", f"{attribute}=F")
    if attribute == "_xla_compile_id":
        marked = marked.replace("Identity", "XlaClusterOutput")
    result = extracted(marked, *passes, targets=("cpu",))
    assert attr(node(result, "F"), "Targs") == (1,)
    assert [each.lowered for each in result.programs] in ([], [None])
    assert_same(result, picture, variables={"v": X})


def test_a_submitted_launch():
    picture = f"{CALLEE}F = XlaLaunch(x) function=fn Tconstants=[] Targs=[float32] Nresources=0"
    result = extracted(picture, "extract-outside")
    assert "0 = XlaHostCompute(a)" in inside(result, "fn_oc")
    assert attr(node(result, "F"), "function").name == "fn_oc"


def test_a_variable_cannot_be_on_both_sides():
    with pytest.raises(InvalidInput, match=r"'set' .* shares a string, a resource or a variant"):
        extracted("""
            x = Placeholder(); v = VarHandleOp(); set = AssignVariableOp(v, x) #F
            r = ReadVariableOp(v, ^set) #F ~O; y = Exp(r)
        """)


def test_nor_through_two_handles():
    with pytest.raises(InvalidInput, match="through two handles"):
        extracted("""
            x = Placeholder(); v = VarHandleOp(); w = Identity(v); set = AssignVariableOp(v, x) #F
            r = ReadVariableOp(w, ^set) #F ~O; y = Exp(r)
        """)


@pytest.mark.parametrize("parameter", ["cores=O1", "cores=O1:-1", "cluster_attribute=T"])
def test_bad_parameters(parameter):
    with pytest.raises(InvalidInput, match="like"):
        extracted("x = Placeholder()", f"extract-outside:{parameter}")
