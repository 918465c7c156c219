"""The conditions, and the pieces of guards and repairs, that several families use."""

import math

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Bounds, Facts, type_range
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops.records import Action, Check, Condition, Inputs, Rule

_FEWEST_SLOW_ELEMENTS = 16_384
"""Below this, any kernel is quick, and splitting a cluster would cost more than it saves."""


def takes(*choices: int) -> Condition:
    """The first input, or the variable that it points at, has one of these types."""
    return lambda node, inputs: inputs[0].spec.dtype in choices


floats = takes(*dtypes.FLOATS)
integers = takes(*dtypes.INTEGERS)


def attr_is(name: str, value: object) -> Condition:
    return lambda node, inputs: bool(node.attr(name) == value)


def is_large(node: Node, inputs: Inputs) -> bool:
    # TensorFlow's CPU kernels take no other layout.
    if node.attr("data_format", b"NHWC") not in (b"NHWC", b"NDHWC"):
        return False
    return any(
        not each.is_static or math.prod(each.shape or ()) >= _FEWEST_SLOW_ELEMENTS
        for each in inputs
    )


def has_a_lenient_gpu_kernel(node: Node, inputs: Inputs) -> bool:
    """For some other types, TensorFlow falls back on its CPU kernel, which raises."""
    common = any(each.spec.dtype in (dtypes.FLOAT16, dtypes.FLOAT32) for each in inputs)
    return common and node.attr("bad_indices_policy") != b"ERROR"


UNCHECKED_ON_A_GPU = Rule(Action.COMPILE, when=has_a_lenient_gpu_kernel, targets=("cuda",))
"""Like XLA, TensorFlow's GPU kernels skip a bad index's update, and give NaN for a bad label."""


def of_first_input(node: Node, inputs: Inputs, port: int) -> Bounds | None:
    return inputs[0].bounds


def known_size(facts: Facts, axis: int) -> int:
    """For an estimate, in which an unknown size is 1."""
    shape = facts.shape or ()
    return abs(shape[axis]) if -len(shape) <= axis < len(shape) else 1


def like(build: Builder, tensor: Tensor, number: float) -> Tensor:
    return build.const(number, tensor.dtype)


def zeros(build: Builder, facts: Facts) -> Tensor:
    """Of a static shape."""
    shape = build.const(facts.shape, dtypes.INT64)
    return Tensor(build.node("Fill", shape, build.const(0, facts.dtype)))


def compare(build: Builder, op: str, tensor: Tensor, number: float) -> Tensor:
    return build.op(op, tensor, like(build, tensor, number))


def overwritten(build: Builder, tensor: Tensor, where: Tensor, number: float) -> Tensor:
    return build.op("SelectV2", where, like(build, tensor, number), tensor)


def nothing_to_add(build: Builder, update: Node) -> Tensor:
    """Or to subtract. Only this sign of zero leaves both zeros as they are."""
    return like(build, update.inputs[-1], 0.0 if "Sub" in update.op else -0.0)


def present_value(build: Builder, update: Node) -> Tensor:
    return build.op("ReadVariableOp", update.inputs[0], dtype=update.inputs[-1].dtype)


def in_range(build: Builder, values: Tensor, limit: Tensor, message: str) -> Check | None:
    return every(build, not_negative(build, values, message), below(build, values, limit, message))


def not_negative(build: Builder, values: Tensor, message: str) -> Check | None:
    if build.facts(values).within(0, type_range(dtypes.UINT64)[1]):
        return None
    zero = build.const(0, dtypes.base(values.dtype))
    return Check(all_true(build, build.op("GreaterEqual", values, zero)), message)


def below(build: Builder, values: Tensor, limit: Tensor, message: str) -> Check | None:
    known = build.facts(limit)
    lowest = type_range(dtypes.INT64)[0]
    if known.proven and known.bounds and build.facts(values).within(lowest, known.bounds[0] - 1):
        return None
    return Check(all_true(build, build.op("Less", wide(build, values), limit)), message)


def every(build: Builder, *checks: Check | None) -> Check | None:
    combined = None
    for check in filter(None, checks):
        holds = build.op("LogicalAnd", combined.holds, check.holds) if combined else check.holds
        combined = Check(holds, check.message)
    return combined


def all_true(build: Builder, flags: Tensor) -> Tensor:
    flat = build.op("Reshape", flags, build.const([-1], dtypes.INT32))
    return build.op("All", flat, build.const(0, dtypes.INT32))


def shape_of(build: Builder, tensor: Tensor) -> Tensor:
    op = "VariableShape" if tensor.dtype == dtypes.RESOURCE else "Shape"
    return build.op(op, tensor, out_type=dtypes.INT64)


def size_of(build: Builder, tensor: Tensor, axis: int) -> Tensor:
    """A known size becomes a constant, so that a guard need not wait for the tensor."""
    return element(build, shape_of(build, tensor), axis)


def element(build: Builder, vector: Tensor, position: int) -> Tensor:
    """Looks through a Pack, whose inputs have narrower bounds than its result."""
    if vector.node.op == "Pack" and position < len(vector.node.inputs):
        return vector.node.inputs[position]
    begin, end, stride = (number(build, [each]) for each in (position, position + 1, 1))
    return build.op("StridedSlice", vector, begin, end, stride, shrink_axis_mask=1)


def wide(build: Builder, tensor: Tensor) -> Tensor:
    if dtypes.base(tensor.dtype) == dtypes.INT64:
        return tensor
    return build.op("Cast", tensor, DstT=dtypes.INT64)


def number(build: Builder, value: int | list[int]) -> Tensor:
    return build.const(value, dtypes.INT64)
