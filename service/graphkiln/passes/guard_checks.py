"""The conditions that TensorFlow's kernels test before they run, written as ops."""

from collections.abc import Callable
from typing import NamedTuple

from graphkiln import dtypes
from graphkiln.analysis.bounds import type_range
from graphkiln.ir.graph import Node, Tensor
from graphkiln.passes.builder import Builder


class Check(NamedTuple):
    holds: Tensor
    """A scalar that is true if the op may run."""
    message: str


Guard = Callable[[Builder, Node], Check | None]
"""Returns None if the op's inputs are proven to be valid."""


def _divisor(build: Builder, node: Node) -> Check:
    dividend, divisor = node.inputs
    holds = _all(build, build.op("NotEqual", divisor, build.const(0, dtypes.base(divisor.dtype))))
    # With nothing to divide, the kernel never looks at the divisor.
    count = build.op("Size", dividend, out_type=dtypes.INT64)
    empty = build.op("Equal", count, _number(build, 0))
    return Check(build.op("LogicalOr", holds, empty), "Integer division by zero")


def _indices(build: Builder, node: Node) -> Check | None:
    size = _size(build, node.inputs[0], _indexed_axis(build, node))
    return _in_range(build, node.inputs[1], size, "An index is out of range")


def _indexed_axis(build: Builder, node: Node) -> int:
    axis = build.facts(node.inputs[2]).value if node.op == "GatherV2" else None
    return int(axis.array.flat[0]) if axis else 0


def valid_indices(build: Builder, gather: Node) -> Tensor:
    """True for each index that is in range, in a shape that broadcasts to the gather's result."""
    values, indices = gather.inputs[0], _wide(build, gather.inputs[1])
    rank, axis = len(build.facts(values).shape or ()), _indexed_axis(build, gather)
    low = build.op("GreaterEqual", indices, _number(build, 0))
    valid = build.op("LogicalAnd", low, build.op("Less", indices, _size(build, values, axis)))
    for _ in range(axis + 1, rank if axis >= 0 else 0):
        valid = build.op("ExpandDims", valid, build.const(-1, dtypes.INT32))
    return valid


def _points(build: Builder, node: Node) -> Check | None:
    if node.op == "ScatterNd":
        points, shape = node.inputs[0], _wide(build, node.inputs[2])
    else:
        points, shape = node.inputs[1], _shape(build, node.inputs[0])
    depth = build.op("Pack", [_size(build, points, -1)])
    sizes = build.op("StridedSlice", shape, _number(build, [0]), depth, _number(build, [1]))
    return _in_range(build, points, sizes, "An index is out of range")


def _segment_ids(build: Builder, node: Node) -> Check | None:
    count = _wide(build, node.inputs[2])
    return _below(build, node.inputs[1], count, "A segment id is out of range")


def _labels(build: Builder, node: Node) -> Check | None:
    classes = _size(build, node.inputs[0], -1)
    return _in_range(build, node.inputs[1], classes, "A label is outside the valid range")


def _window(build: Builder, node: Node) -> Check | None:
    tensor, begin, message = node.inputs[0], node.inputs[1], "A slice is out of range"
    extents = build.facts(node.inputs[-1]).value
    assert extents is not None
    checks = []
    for axis, extent in enumerate(extents.array.tolist()):
        if node.op == "Slice":
            limit = build.op("AddV2", _size(build, tensor, axis), _number(build, 1 - extent))
            checks.append(_in_range(build, _element(build, begin, axis), limit, message))
        elif node.attr("shrink_axis_mask") >> axis & 1:
            # A negative index counts from the end.
            index, size = _element(build, begin, axis), _size(build, tensor, axis)
            checks.append(_below(build, index, size, message))
            lowest = -(build.facts(tensor).shape or ())[axis]
            if not build.facts(index).within(lowest, type_range(dtypes.INT64)[1]):
                holds = build.op("GreaterEqual", _wide(build, index), _number(build, lowest))
                checks.append(Check(holds, message))
    return _every(build, *checks)


def _element(build: Builder, vector: Tensor, position: int) -> Tensor:
    """Looks through a Pack, whose inputs have narrower bounds than its result."""
    if vector.node.op == "Pack" and position < len(vector.node.inputs):
        return vector.node.inputs[position]
    begin, end, stride = (_number(build, [each]) for each in (position, position + 1, 1))
    return build.op("StridedSlice", vector, begin, end, stride, shrink_axis_mask=1)


def _bins(build: Builder, node: Node) -> Check | None:
    return _not_negative(build, node.inputs[0], "A value to count is negative")


def _lengths(build: Builder, node: Node) -> Check | None:
    size = _size(build, node.inputs[0], node.attr("seq_dim"))
    limit = build.op("AddV2", size, _number(build, 1))
    return _in_range(build, node.inputs[1], limit, "A sequence length is out of range")


def _band(build: Builder, node: Node) -> Check | None:
    checks = []
    for width, axis in zip(node.inputs[1:], (-2, -1), strict=True):
        if not build.facts(width).within(type_range(dtypes.INT64)[0], 0):
            limit = build.op("AddV2", _size(build, node.inputs[0], axis), _number(build, 1))
            checks.append(_below(build, width, limit, "The band is wider than the matrix"))
    return _every(build, *checks)


GUARDS: dict[str, Guard] = {
    "band": _band,
    "bins": _bins,
    "divisor": _divisor,
    "indices": _indices,
    "labels": _labels,
    "lengths": _lengths,
    "points": _points,
    "segment_ids": _segment_ids,
    "window": _window,
}


def _in_range(build: Builder, values: Tensor, limit: Tensor, message: str) -> Check | None:
    return _every(
        build, _not_negative(build, values, message), _below(build, values, limit, message)
    )


def _not_negative(build: Builder, values: Tensor, message: str) -> Check | None:
    if build.facts(values).within(0, type_range(dtypes.UINT64)[1]):
        return None
    zero = build.const(0, dtypes.base(values.dtype))
    return Check(_all(build, build.op("GreaterEqual", values, zero)), message)


def _below(build: Builder, values: Tensor, limit: Tensor, message: str) -> Check | None:
    known = build.facts(limit)
    lowest = type_range(dtypes.INT64)[0]
    if known.proven and known.bounds and build.facts(values).within(lowest, known.bounds[0] - 1):
        return None
    return Check(_all(build, build.op("Less", _wide(build, values), limit)), message)


def _every(build: Builder, *checks: Check | None) -> Check | None:
    combined = None
    for check in filter(None, checks):
        holds = build.op("LogicalAnd", combined.holds, check.holds) if combined else check.holds
        combined = Check(holds, check.message)
    return combined


def _all(build: Builder, flags: Tensor) -> Tensor:
    flat = build.op("Reshape", flags, build.const([-1], dtypes.INT32))
    return build.op("All", flat, build.const(0, dtypes.INT32))


def _shape(build: Builder, tensor: Tensor) -> Tensor:
    op = "VariableShape" if tensor.dtype == dtypes.RESOURCE else "Shape"
    return build.op(op, tensor, out_type=dtypes.INT64)


def _size(build: Builder, tensor: Tensor, axis: int) -> Tensor:
    """A known size becomes a constant, so that the guard need not wait for the tensor."""
    return _element(build, _shape(build, tensor), axis)


def _wide(build: Builder, tensor: Tensor) -> Tensor:
    if dtypes.base(tensor.dtype) == dtypes.INT64:
        return tensor
    return build.op("Cast", tensor, DstT=dtypes.INT64)


def _number(build: Builder, value: int | list[int]) -> Tensor:
    return build.const(value, dtypes.INT64)
