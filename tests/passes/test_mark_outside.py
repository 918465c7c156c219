"""Automatic marks, and the shapes that extraction goes by."""

import numpy as np
import pytest

from graphkiln.errors import InvalidInput
from tests.passes import pictures
from tests.passes.outside import MARK, X, assert_same, extracted
from tests.passes.pictures import attr, node

ALL = ("encapsulate", "mark-outside", "extract-outside")


def marks(picture, function="F"):
    result = extracted(picture, "encapsulate", "mark-outside")
    listed = pictures.definition(result, function).node_def
    return {each.name: attr(each, MARK).decode() for each in listed if MARK in each.attr}


def test_neighbours_share_a_group():
    picture = """
        x = Placeholder(); a = Neg(x) #F; s = AsString(a) #F; n = StringToNumber(s) #F
        b = Exp(n) #F; t = AsString(b) #F; m = StringToNumber(t) #F; c = Neg(m) #F; y = Exp(c)
    """
    assert marks(picture) == {"s": "auto0", "n": "auto0", "t": "auto1", "m": "auto1"}
    assert_same(extracted(picture, *ALL), picture)


def test_a_manual_mark_keeps_its_group():
    picture = "x = Placeholder(); s = AsString(x) #F ~auto0; n = StringToNumber(s) #F; y = Exp(n)"
    assert marks(picture) == {"s": "auto0", "n": "auto1"}


def test_dynamic_shapes_go_to_the_host_until_they_are_static_again():
    picture = """
        x = Placeholder(); a = Neg(x) #F; u = Unique(a) #F; e = Exp(u) #F; k = Const([0]) #F
        s = Sum(e, k) #F; b = Sin(s) #F; y = Exp(b)
    """
    assert marks(picture) == dict.fromkeys("ues", "auto0")
    assert_same(extracted(picture, *ALL), picture)


def test_a_variant_or_a_variable_takes_its_users_along():
    picture = """
        x = Placeholder(); k = Const([-1]) #F; v = VarHandleOp()
        l = TensorListFromTensor(x, k) #F; n = TensorListLength(l) #F ~O
        r = ReadVariableOp(v) #F ~O; set = AssignVariableOp(v, x, ^r) #F; y = IdentityN(n, r, ^set)
    """
    assert set(marks(picture)) == {"l", "n", "r", "set"}


def test_a_check_still_raises():
    picture = """
        x = Placeholder(); a = Log(x) #F; c = CheckNumerics(a) message=bad #F; b = Neg(c) #F
        y = Exp(b)
    """
    assert assert_same(extracted(picture, *ALL), picture, x=-X) == "InvalidArgumentError"


def test_marks_reach_into_branches():
    picture = """
        def t(a) -> (b)
            s = AsString(a); n = StringToNumber(s); b = Sin(n)
        def e(a) -> (b)
            b = Cos(a)
        x = Placeholder(); p = Placeholder(bool[]); y = Exp(if)
        if = If(p, x) then_branch=t else_branch=e #F
    """
    assert marks(picture) == {}
    assert marks(picture, "t_.+") == {"s": "auto0", "n": "auto0"}
    assert_same(extracted(picture, *ALL), picture, x=X, p=np.True_)


def test_without_soft_placement_an_unmarked_op_is_an_error():
    picture = "x = Placeholder(); s = AsString(x) #F{mark}; y = StringUpper(s)"
    extracted(picture.format(mark=" ~O"), "encapsulate", "mark-outside:soft=false")
    with pytest.raises(InvalidInput, match=r"cannot hold 's' .* strings"):
        extracted(picture.format(mark=""), "encapsulate", "mark-outside:soft=false")


def shapes(picture, name, **options):
    return attr(node(extracted(picture, "infer-shapes", **options), name), "_xla_inferred_shapes")


def test_shapes_broadcast():
    picture = """
        a = Placeholder(float32[2,3]); b = Placeholder(float32[3]); c = Placeholder(float32)
        d = AddV2(a, b); e = AddV2(d, c)
    """
    assert (shapes(picture, "d"), shapes(picture, "e")) == (((2, 3),), (None,))


def test_given_shapes_are_merged():
    picture = "a = Placeholder(float32[?,3]); b = Placeholder(float32[?,3]); c = AddV2(a, b)"
    assert shapes(picture, "c", feeds=("a=float32[2,3]", "b=float32[2,3]")) == ((2, 3),)
    with pytest.raises(InvalidInput, match="'a"):
        shapes(picture, "c", feeds=("a=float32[2,4]",))


def test_small_constants_are_evaluated_and_shape_is_not_folded():
    picture = "x = Placeholder(float32[2,3]); s = Shape(x); k = Const(); f = Fill(s, k)"
    assert shapes(picture, "f") == ((2, 3),)
    assert "f = Fill(s, k)" in pictures.nodes(extracted(picture, "infer-shapes"))


def test_a_node_that_fails_is_skipped():
    picture = "a = Placeholder(float32[2]); b = Placeholder(float32[3]); c = AddV2(a, b)"
    assert shapes(picture, "c") == (None,)


def test_a_variable_keeps_its_shape_through_a_loop():
    picture = """
        v = VarHandleOp(float32[2,3]); p = Placeholder(bool[])
        go = Enter(p) frame_name=f is_constant=true; test = LoopCond(go)
        enter = Enter(v) frame_name=f; merge = Merge(enter, next); switch = Switch(merge, test)
        same = Identity(switch:1); next = NextIteration(same); exit = Exit(switch)
        read = ReadVariableOp(exit)
    """
    assert (shapes(picture, "exit"), shapes(picture, "read")) == (((),), ((2, 3),))


@pytest.mark.parametrize(("shape", "source"), [("2,3", "var_shape_v/_0"), ("?,3", "s")])
def test_only_a_fully_known_variable_shape_is_folded(shape, source):
    picture = f"v = VarHandleOp(float32[{shape}]); s = VariableShape(v) ~O; y = Neg(s)"
    result = extracted(picture, "infer-shapes")
    assert f"y = Neg({source})" in pictures.nodes(result)
    assert attr(node(result, source), MARK) == b"O"
    assert node(result, source).input[0] in ("v", "^v")
