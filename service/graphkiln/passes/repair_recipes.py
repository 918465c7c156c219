"""For each repair that the op table names, the ops that restore TensorFlow's result."""

import math
import sys
from collections.abc import Callable
from functools import reduce

from graphkiln import dtypes
from graphkiln.analysis.op_conditions import bit_width
from graphkiln.ir import attrs
from graphkiln.ir.graph import Node, Tensor
from graphkiln.passes.builder import Builder
from graphkiln.passes.guard_checks import valid_indices
from graphkiln.passes.pool_gradient import max_pool_gradient

Repair = Callable[[Builder, Node], list[Tensor]]
"""Builds what should be read in place of each of the op's outputs. It may replace its inputs."""

_SELU_SCALE = 1.0507009873554805
_LARGEST = {
    dtypes.FLOAT16: 65504.0,
    dtypes.BFLOAT16: 2.0**128 - 2.0**120,
    dtypes.FLOAT32: 2.0**128 - 2.0**104,
    dtypes.FLOAT64: sys.float_info.max,
}


def _keep_nan(build: Builder, node: Node) -> list[Tensor]:
    flags = (build.op("IsNan", operand) for operand in node.inputs)
    either = reduce(lambda left, right: build.op("LogicalOr", left, right), flags)
    return [_overwritten(build, Tensor(node), either, math.nan)]


def _keep_reduced_nan(build: Builder, node: Node) -> list[Tensor]:
    values, axes = node.inputs
    found = build.op("Any", build.op("IsNan", values), axes, keep_dims=node.attr("keep_dims"))
    return [_overwritten(build, Tensor(node), found, math.nan)]


def _pass_over_nan(build: Builder, node: Node) -> list[Tensor]:
    """TensorFlow starts from the worst finite value, and moves on only to a better one."""
    values = node.inputs[0]
    largest = _LARGEST[values.dtype]
    better, start = ("Less", largest) if node.op == "ArgMin" else ("Greater", -largest)
    worst = _like(build, values, start)
    node.inputs[0] = build.op("SelectV2", build.op(better, values, worst), values, worst)
    return node.outputs


def _tie_zeros(build: Builder, node: Node) -> list[Tensor]:
    values = node.inputs[0]
    node.inputs[0] = _overwritten(build, values, _compare(build, "Equal", values, 0), 0)
    return node.outputs


def _last_bucket(build: Builder, node: Node) -> list[Tensor]:
    is_nan = build.op("IsNan", node.inputs[0])
    return [_overwritten(build, Tensor(node), is_nan, len(node.attr("boundaries")))]


def _mask_by_product(build: Builder, node: Node) -> list[Tensor]:
    """Loss scaling relies on an overflowed gradient staying visible."""
    gradients, features = node.inputs
    passes = _compare(build, "Greater", features, 0)
    if node.op == "Relu6Grad":
        passes = build.op("LogicalAnd", passes, _compare(build, "Less", features, 6))
    masked = build.op("Mul", gradients, _like(build, gradients, 0))
    return [build.op("SelectV2", passes, Tensor(node), masked)]


def _linear_unless_negative(build: Builder, node: Node) -> list[Tensor]:
    gradients, outputs = node.inputs
    return [build.op("SelectV2", _compare(build, "Less", outputs, 0), Tensor(node), gradients)]


def _linear_at_zero(build: Builder, node: Node) -> list[Tensor]:
    gradients, outputs = node.inputs
    linear = build.op("Mul", gradients, _like(build, gradients, _SELU_SCALE))
    return [build.op("SelectV2", _compare(build, "Equal", outputs, 0), linear, Tensor(node))]


def _keep_zero_gradient(build: Builder, node: Node) -> list[Tensor]:
    return [_overwritten(build, Tensor(node), _compare(build, "Equal", node.inputs[1], 0), 0)]


def _count_unlabelled(build: Builder, node: Node) -> list[Tensor]:
    """TensorFlow multiplies the zero by the infinity."""
    logits, labels = node.inputs
    both = _compare(build, "Equal", logits, -math.inf), _compare(build, "Equal", labels, 0)
    found = build.op("Any", build.op("LogicalAnd", *both), build.const(-1, dtypes.INT32))
    return [_overwritten(build, Tensor(node), found, math.nan), Tensor(node, 1)]


def _centre(build: Builder, node: Node) -> list[Tensor]:
    """XLA takes the variance as the difference of two means, which cancel unless both are small."""
    values, layout = node.inputs[0], node.attr("data_format").decode()
    axes = [axis for axis, letter in enumerate(layout) if letter != "C"]
    centre = build.op("Mean", values, build.const(axes, dtypes.INT32), keep_dims=True)
    node.inputs[0] = build.op("Sub", values, centre)
    shift = build.op("Reshape", centre, build.const([-1], dtypes.INT32))
    share = build.op("Mul", shift, _like(build, shift, node.attr("exponential_avg_factor")))
    result, running_mean, variance, saved_mean, *rest = node.outputs
    running_mean = build.op("AddV2", running_mean, share)
    return [result, running_mean, variance, build.op("AddV2", saved_mean, shift), *rest]


def _clamp_shift(build: Builder, node: Node) -> list[Tensor]:
    count = node.inputs[1]
    at_most = build.op("Minimum", count, _like(build, count, bit_width(count.dtype) - 1))
    node.inputs[1] = build.op("Maximum", at_most, _like(build, count, 0))
    return node.outputs


def _zero_bad_slices(build: Builder, node: Node) -> list[Tensor]:
    result = Tensor(node)
    return [build.op("SelectV2", valid_indices(build, node), result, _like(build, result, 0))]


def _zero_bad_points(build: Builder, node: Node) -> list[Tensor]:
    node.attrs = {**node.attrs, "bad_indices_policy": attrs.encode("string", b"IGNORE")}
    return node.outputs


REPAIRS: dict[str, Repair] = {
    "centre": _centre,
    "clamp_shift": _clamp_shift,
    "count_unlabelled": _count_unlabelled,
    "first_largest": max_pool_gradient,
    "keep_nan": _keep_nan,
    "keep_reduced_nan": _keep_reduced_nan,
    "keep_zero_gradient": _keep_zero_gradient,
    "last_bucket": _last_bucket,
    "linear_at_zero": _linear_at_zero,
    "linear_unless_negative": _linear_unless_negative,
    "mask_by_product": _mask_by_product,
    "pass_over_nan": _pass_over_nan,
    "tie_zeros": _tie_zeros,
    "zero_bad_points": _zero_bad_points,
    "zero_bad_slices": _zero_bad_slices,
}


def _like(build: Builder, tensor: Tensor, number: float) -> Tensor:
    return build.const(number, tensor.dtype)


def _compare(build: Builder, op: str, tensor: Tensor, number: float) -> Tensor:
    return build.op(op, tensor, _like(build, tensor, number))


def _overwritten(build: Builder, tensor: Tensor, where: Tensor, number: float) -> Tensor:
    return build.op("SelectV2", where, _like(build, tensor, number), tensor)
