"""A function's constant arguments, and what keeps it from compiling whole."""

import pytest
import tensorflow as tf

from graphkiln.errors import InvalidInput
from graphkiln.inspection.function import inspect_function
from graphkiln.options import Options
from tests.passes import pictures
from tests.support.functions import function_request

X = "float32[2,2]"
BRANCHES = """
def left(a) -> (out=bad)
    bad = MatrixLogarithm(z); z = Complex(a, a)
def right(a) -> (out=worse)
    worse = MatrixExponential(z); z = Complex(a, a)
"""


def inspected(picture, *args, constants=(), stages=(), **options):
    data = pictures.graph(picture).SerializeToString()
    options = Options(**{"function": "f", "args": args, "policy": "all", "targets": (), **options})
    return inspect_function(data, options, constants, stages).answer


def refused(answer):
    """Each refusal's code, then its frames as `function/node`."""
    assert answer.compilable == (not answer.refusals)
    return {
        " ".join([each.code, *(f"{at.function}/{at.node}" for at in each.frames)])
        for each in answer.refusals
    }


def test_each_argument_is_constant_resource_or_plain():
    answer = inspected(
        """
        def flat(t, s: int32) -> (out=r)
            r = Reshape(t, s)
        def f(v: resource, x, s: int32, y) -> (out=call, other=y)
            read = ReadVariableOp(v); sum = AddV2(read, x); call = flat(sum, s)
        """,
        *("resource:" + X, X, "int32[1]", X),
    )
    assert (answer.constant_indices, answer.resource_indices) == ([2], [0])
    assert answer.plain_indices == [1, 3]
    constant = answer.arguments[2]
    assert [(at.function, at.node) for at in constant.required_by] == [("", "call"), ("flat", "r")]
    assert "'shape'" in constant.reason
    assert answer.compilable


def test_an_argument_of_any_type_may_be_constant():
    picture = """
    def f(x, pads: int32, end) -> (a=pad, b=range)
        pad = Pad(x, pads); one = Const(1.0); range = Range(one, end, one)
    """
    answer = inspected(picture, X, "int32[2,2]", "float32[]")
    assert (answer.constant_indices, refused(answer)) == ([1, 2], set())


def test_an_op_without_a_kernel_has_one_frame():
    picture = "def f(a: complex64) -> (out=bad)\n    bad = MatrixLogarithm(a)"
    assert refused(inspected(picture, "complex64[2,2]")) == {"no_kernel /bad"}


@pytest.mark.parametrize("call", ["left(x)", "PartitionedCall(x) f=left"])
def test_a_call_is_not_listed_for_its_body(call):
    answer = inspected(BRANCHES + f"def f(x) -> (out=D)\n    D = {call}", X)
    assert refused(answer) == {"no_kernel /D left/bad"}


def test_a_loop_is_not_listed_for_its_body():
    picture = """
    def again(z: complex64) -> (out=yes)
        yes = Const(True)
    def step(z: complex64) -> (out=bad)
        bad = MatrixLogarithm(z)
    def f(z: complex64) -> (out=loop)
        loop = While(z) cond=again body=step
    """
    assert refused(inspected(picture, "complex64[2,2]")) == {"no_kernel /loop step/bad"}


@pytest.mark.parametrize(
    ("selector", "node"),
    [
        ("bool", "If(p, x) then_branch=left else_branch=right"),
        ("int32", "Case(p, x) branches=[left,right]"),
    ],
)
def test_each_branch_is_listed_through_every_level(selector, node):
    picture = f"""
def choose(p: {selector}, x) -> (out=pick)
    pick = {node}
def f(p: {selector}, x) -> (out=call)
    call = choose(p, x)
"""
    assert refused(inspected(BRANCHES + picture, f"{selector}[]", X)) == {
        "no_kernel /call choose/pick left/bad",
        "no_kernel /call choose/pick right/worse",
    }


@pytest.mark.parametrize(
    ("body", "strict", "as_xla"),
    [
        ("n = Neg(x) _scoped_allocator=[1,2]", "marked", "marked"),
        ("n = Neg(x) _forward_from=[0,0]", "marked", "marked"),
        ("n = Neg(x) _xla_outside_compilation=A", "marked", "marked"),
        ("n = AsString(x)", "string", "string"),
        ("n = RandomUniform(s)", "differs", None),
        ("n = ParameterizedTruncatedNormal(s, k, k, k, k)", "differs", None),
        ("n = ControlTrigger()", "control_flow", "control_flow"),
        ("n = CheckNumerics(x) message=m", "differs", None),
        ("n = Where(x)", "dynamic_shape", "dynamic_shape"),
        ("n = Unique(s2)", "dynamic_shape", "dynamic_shape"),
        ("n = UniqueV2(s2, axis); axis = Const([0])", "dynamic_shape", "dynamic_shape"),
        ("n = StackV2(one) elem_type=float32; one = Const(1)", "resource", "resource"),
        ("n = TensorArrayV3(one); one = Const(1)", "resource", "resource"),
        ("n = GatherV2(x, s2, zero); zero = Const(0)", "guard", None),
    ],
)
def test_kinds_of_refusal(body, strict, as_xla):
    picture = f"def f(x, s2: int32) -> () ^n\n    s = Const([2]); k = Const(1.0); {body}"
    for semantics, code in (("tensorflow", strict), ("xla", as_xla)):
        answer = inspected(picture, X, "int32[4]", semantics=semantics)
        assert refused(answer) == ({f"{code} /n"} if code else set())


def test_what_cannot_cross_into_a_program_is_refused():
    picture = "def f(text: string, v: resource) -> (out=same)\n    same = Identity(v)"
    assert refused(inspected(picture, "string[]", "resource:" + X)) == {
        "dtype /text",
        "dtype /same",
    }


def test_variables_and_uninlined_calls_compile_inside_a_function():
    picture = """
    def get(v: resource) -> (out=read) _noinline=true
        read = ReadVariableOp(v)
    def f(v: resource) -> (out=call)
        call = get(v)
    """
    answer = inspected(picture, "resource:" + X, targets=("cpu",))
    assert answer.compilable
    assert [each.kind for each in answer.binding.parameters] == ["variable"]


def test_a_gpu_refuses_what_it_has_no_kernel_for():
    picture = "def f(x: int32) -> (out=c)\n    c = Conv2D(x, x) strides=[1,1,1,1] padding=SAME"
    options = {"semantics": "xla"}
    assert inspected(picture, "int32[?,1,1,1]", targets=("cpu",), **options).compilable
    answer = inspected(picture, "int32[?,1,1,1]", targets=("cuda:sm_80",), **options)
    assert refused(answer) == {"dtype /c"}


def test_lowering_has_the_last_word():
    picture = """
    def grow(x) -> (out=p)
        p = ResizeNearestNeighbor(x, s) align_corners=true half_pixel_centers=true; s = Const([8,8])
    def f(x) -> (out=call)
        call = grow(x)
    """
    assert inspected(picture, "float32[2,2,2,2]", semantics="xla").compilable
    answer = inspected(picture, "float32[2,2,2,2]", semantics="xla", targets=("cpu",))
    assert refused(answer) == {"lowering_failed /call grow/p"}


def test_depth_is_limited():
    def nested(depth):
        calls = (f"def g{n + 1}(x) -> (out=c)\n    c = g{n}(x)\n" for n in range(depth))
        return "def g0(x) -> (out=n)\n    n = Neg(x)\n" + "".join(calls)

    assert inspected(nested(60), X, function="g60").compilable
    with pytest.raises(InvalidInput, match="nest more than 64 deep"):
        inspected(nested(70), X, function="g70")


def test_frames_carry_the_source_lines():
    @tf.function(autograph=False)
    def describe(x):
        return tf.strings.as_string(x)

    @tf.function(autograph=False)
    def measure(x):
        return tf.strings.length(describe(x))

    concrete = measure.get_concrete_function(tf.ones(2))
    answer = inspect_function(*function_request(concrete, [tf.ones(2)])).answer
    (call, op) = next(each.frames for each in answer.refusals if each.frames[-1].op == "AsString")
    assert (call.stack[-1].file, call.stack[-1].function) == (__file__, "measure")
    assert (op.stack[-1].function, "describe" in op.function) == ("describe", True)
