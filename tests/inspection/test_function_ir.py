"""A function's IR, beside what `experimental_get_compiler_ir` gives."""

import re
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.xla.service import hlo_pb2

from graphkiln.compiler.builds import Build
from graphkiln.compiler.xla import compile_executable, make_stage
from graphkiln.errors import InvalidInput
from graphkiln.inspection.function import inspect_function
from graphkiln.inspection.stages import TF_MLIR
from tests.support.executables import CpuExecutable
from tests.support.functions import assert_close, call_inputs, function_request

X = tf.constant([[0.5, -1, 3], [2, 0.25, 1]])
CPU = Build("cpu")


def inspected(function, *args, constants=(), stages=("stablehlo",), **options):
    data, request = function_request(function.get_concrete_function(*args), args, policy="all")
    return inspect_function(data, replace(request, **options), constants, stages)


def run(found, function, *args):
    """Runs the IR on the arguments that its binding names."""
    inputs = call_inputs(function.get_concrete_function(*args), args)
    passed = [
        tf.raw_ops.ReadVariableOp(resource=inputs[slot.index], dtype=tf.float32)
        if slot.kind == "variable"
        else inputs[slot.index]
        for slot in found.answer.binding.parameters
    ]
    executable = CpuExecutable(compile_executable(found.ir["stablehlo"], "cpu"))
    return executable(*(each.numpy() for each in passed))


def hlo(found):
    return make_stage(found.ir["stablehlo"], "hlo", CPU).decode()


def interface(text):
    """An HLO module's parameters and results, and the parameters that it overwrites."""
    header = text.splitlines()[0]
    layout = re.search(r"entry_computation_layout=\{(.*)\}", header)[1]
    return re.sub(r"\{[\d,]*\}", "", layout), re.findall(r"\{(\d*)\}: \((\d+),", header)


@tf.function(jit_compile=True)
def reshaped(x, shape):
    return tf.reshape(tf.tanh(x), shape)


def test_a_constants_value_is_baked_in_and_a_single_result_is_no_tuple():
    shape = tf.constant([3, -1])
    found = inspected(reshaped, X, shape, constants=["1=[3,-1]"])
    stock = reshaped.experimental_get_compiler_ir(X, shape)("hlo")
    assert interface(hlo(found)) == interface(stock) == ("(f32[2,3])->f32[3,2]", [])
    assert_close(*run(found, reshaped, X, shape), reshaped(X, shape))


def test_specs_alone_cannot_give_a_constant():
    with pytest.raises(InvalidInput, match=r"needs a value for argument 1 \('shape', int32\[2\]\)"):
        inspected(reshaped, X, tf.constant([3, -1]))


def test_shapes_must_be_static():
    spec = tf.TensorSpec([None, 3])
    with pytest.raises(InvalidInput, match="needs a static shape for argument 0"):
        inspected(reshaped, spec, tf.constant([-1]), constants=["1=[-1]"])


def test_captures_are_parameters_and_updates_are_aliased():
    variable, captured = tf.Variable(X), X * 2

    @tf.function(jit_compile=True)
    def step(x):
        y = x * captured
        variable.assign_add(y)
        return y

    found = inspected(step, X)
    stock = step.experimental_get_compiler_ir(tf.TensorSpec.from_tensor(X))("hlo")
    assert interface(hlo(found)) == interface(stock)
    assert interface(stock)[1] == [("1", "2")]
    result, updated = run(found, step, X)
    assert_close(result, step(X))
    assert_close(updated, variable.numpy())


@pytest.mark.parametrize("twice", [False, True])
def test_a_variable_may_come_first_or_twice(twice):
    first = tf.Variable(X)
    second = first if twice else tf.Variable(-X)

    @tf.function
    def step(a, x, b):
        tf.raw_ops.AssignAddVariableOp(resource=a, value=x)
        return tf.raw_ops.ReadVariableOp(resource=b, dtype=tf.float32) * x

    args = first.handle, X, second.handle
    found = inspected(step, *args)
    binding = found.answer.binding
    assert [each.index for each in binding.parameters] == ([1, 0] if twice else [1, 0, 2])
    assert [(each.kind, each.index) for each in binding.outputs] == [("result", 0), ("variable", 0)]
    result, updated = run(found, step, *args)
    assert_close(updated, 2 * X)
    assert_close(result, second.numpy() * X * (2 if twice else 1))


def test_a_function_may_only_update():
    variable = tf.Variable(X)

    @tf.function
    def step(x):
        variable.assign_sub(x)

    assert_close(*run(inspected(step, 3 * X, stages=TF_MLIR), step, 3 * X), -2 * X)


def test_control_flow_with_constants_and_passed_through_arguments():
    @tf.function
    def looped(x, unused, axis, turns):
        y = x
        for _ in tf.range(turns):
            y = tf.cumsum(y, axis) if y[0, 0] > 0 else -y
        return y, x, tf.constant(7)

    args = X, X, tf.constant(1), tf.constant(3)
    found = inspected(looped, *args, constants=["2=1", "3=3"], stages=["stablehlo", "tf_mlir"])
    assert 2 in found.answer.constant_indices
    assert b"tf.While" in found.ir["tf_mlir"]
    for actual, expected in zip(run(found, looped, *args), looped(*args), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    "body", [lambda x, empty: x + tf.reduce_sum(empty), lambda x, empty: empty]
)
def test_empty_tensors(body):
    function, args = tf.function(body, autograph=False), (X, tf.zeros([0, 3]))
    results = run(inspected(function, *args, stages=TF_MLIR), function, *args)
    for actual, expected in zip(results, tf.nest.flatten(function(*args)), strict=True):
        assert_close(actual, expected)


def test_each_stage_as_text_and_as_bytes():
    variable = tf.Variable(X)
    function = tf.function(lambda x: tf.tanh(x) * variable + x)
    ir = inspected(function, X, stages=TF_MLIR).ir
    assert b'"tf.Tanh"(%arg0)' in ir["tf_mlir"]
    assert b"resource<tensor<2x3xf32>>" in ir["tf_mlir"]
    assert b"-> tensor<2x3xf32>" in ir["tf_mlir"]
    assert ir["tf_mlir_serialized"].startswith(b"ML\xefR")
    assert b"stablehlo.tanh" in ir["stablehlo"]
    bytecode = make_stage(ir["stablehlo"], "stablehlo_serialized", CPU)
    assert bytecode.startswith(b"ML\xefR")
    for stage in ("hlo", "optimized_hlo"):
        text = make_stage(bytecode, stage, CPU).decode()
        module = hlo_pb2.HloModuleProto.FromString(make_stage(bytecode, f"{stage}_serialized", CPU))
        opcodes = {each.opcode for part in module.computations for each in part.instructions}
        assert ("fusion" in opcodes) == (" fusion(" in text) == (stage == "optimized_hlo")
        assert "tanh" in opcodes


def test_a_gpu_needs_no_device_even_with_variables():
    variable = tf.Variable(X)
    function = tf.function(lambda x: variable.assign_add(tf.tanh(x)))
    found = inspected(function, X, targets=("cuda:sm_80",))
    text = make_stage(found.ir["stablehlo"], "optimized_hlo", Build("cuda:sm_80"))
    assert b" fusion(" in text
    assert text != make_stage(found.ir["stablehlo"], "optimized_hlo", CPU)


@pytest.mark.parametrize("semantics", ["tensorflow", "xla"])
def test_host_ops_are_named_and_never_run(tmp_path, semantics):
    calls = []

    def note():
        calls.append(1)
        return np.float32(1)

    @tf.function
    def risky(x):
        tf.io.write_file(str(tmp_path / "written"), "text")
        size = tf.strings.length(tf.io.read_file(__file__))
        called = tf.numpy_function(note, [], tf.float32, stateful=False)
        return tf.cond(x[0, 0] > 0, lambda: tf.zeros([size]) + called, lambda: tf.zeros([1]))

    with pytest.raises(InvalidInput, match="cannot compile whole") as raised:
        inspected(risky, X, stages=["tf_mlir", "stablehlo"], semantics=semantics)
    for op in ("WriteFile", "ReadFile", "PyFuncStateless"):
        assert f"({op})" in str(raised.value)
    assert not calls
    assert not list(tmp_path.iterdir())


def test_a_host_op_that_nothing_needs_is_dropped_not_folded():
    calls = []

    @tf.function
    def wasteful(x):
        tf.numpy_function(lambda: np.float32(calls.append(1)), [], tf.float32, stateful=False)
        return -x

    assert b"PyFunc" not in inspected(wasteful, X, stages=TF_MLIR).ir["tf_mlir"]
    assert not calls


@pytest.mark.parametrize(
    ("constants", "words"),
    [
        (["[3,2]"], "is not like"),
        (["2=1"], "past the function's 2 arguments"),
        (["1=[3,2]", "1=[2,3]"], "two values"),
        *(
            ([f"1={value}"], r"is int32\[2\], which cannot be")
            for value in ("[1.5,2]", "[6]", "[3,[2]]", "[true,6]", "[4294967299,2]", "{", "null")
        ),
        (["1=[4,2]"], "cannot compile whole.*Reshape"),
    ],
)
def test_bad_constants(constants, words):
    with pytest.raises(InvalidInput, match=words):
        inspected(reshaped, X, tf.constant([3, 2]), constants=constants)
