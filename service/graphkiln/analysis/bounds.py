"""The range of an integer tensor's elements, which can prove an index or a divisor safe."""

import functools
from collections.abc import Sequence

import numpy as np

from graphkiln import dtypes
from graphkiln.analysis.facts import Bounds, Facts, hull
from graphkiln.analysis.xla_ops import METADATA
from graphkiln.ir.graph import Node

_OF_FIRST_INPUT = frozenset(
    {
        *("BroadcastTo", "Cast", "ExpandDims", "Gather", "GatherV2", "Reshape", "ReverseV2"),
        *("Slice", "SplitV", "Squeeze", "StridedSlice", "Tile", "Transpose", "Unpack"),
    }
)
_HASHES = ("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")


@functools.cache
def type_range(dtype: int) -> Bounds:
    limits = np.iinfo(dtypes.NAMES[dtype])
    return int(limits.min), int(limits.max)


def of_output(node: Node, inputs: Sequence[Facts], port: int) -> Bounds | None:
    bounds = _exact(node, inputs, port)
    lowest, highest = type_range(dtypes.base(node.dtypes[port]))
    return bounds if bounds and lowest <= bounds[0] <= bounds[1] <= highest else None


def _exact(node: Node, inputs: Sequence[Facts], port: int) -> Bounds | None:
    """The range if nothing overflows."""
    op = node.op
    if op in _OF_FIRST_INPUT:
        return inputs[0].bounds
    if op in ("Pack", "ConcatV2"):
        return functools.reduce(hull, (each.bounds for each in inputs[: node.attr("N")]))
    if op in METADATA and op != "TensorListElementShape":
        return 0, type_range(node.dtypes[port])[1]
    if op in _HASHES:
        return 0, node.attr("num_buckets") - 1
    if op in ("ArgMax", "ArgMin") and inputs[1].bounds:
        return _indices_along(inputs[0], inputs[1].bounds[0] if inputs[1].value else None)
    if op == "TopKV2" and port == 1:
        return _indices_along(inputs[0], -1)
    if op == "Range":
        start, limit, delta = (each.bounds for each in inputs)
        return (start[0], limit[1] - 1) if start and limit and delta and delta[0] > 0 else None
    if len(inputs) == 2 and all(each.dtype in dtypes.INTEGERS for each in inputs):
        return _arithmetic(op, *(each.bounds or type_range(each.dtype) for each in inputs))
    return None


def _indices_along(tensor: Facts, axis: int | None) -> Bounds | None:
    if axis is None or tensor.shape is None or not -len(tensor.shape) <= axis < len(tensor.shape):
        return None
    return 0, tensor.shape[axis] - 1


def _arithmetic(op: str, x: Bounds, y: Bounds) -> Bounds | None:
    if op in ("Add", "AddV2"):
        return x[0] + y[0], x[1] + y[1]
    if op == "Sub":
        return x[0] - y[1], x[1] - y[0]
    if op == "Mul":
        corners = [a * b for a in x for b in y]
        return min(corners), max(corners)
    if op == "Maximum":
        return max(x[0], y[0]), max(x[1], y[1])
    if op == "Minimum":
        return min(x[0], y[0]), min(x[1], y[1])
    if op == "FloorMod" and y[0] > 0:
        return 0, y[1] - 1
    return None
