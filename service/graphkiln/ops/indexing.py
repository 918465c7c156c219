"""Gathers, scatters and slices, of tensors and of variables."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from graphkiln import dtypes
from graphkiln.ir import attrs
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Source, type_range
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops import algebra
from graphkiln.ops.common import (
    UNCHECKED_ON_A_GPU,
    below,
    compare,
    element,
    every,
    floats,
    has_a_lenient_gpu_kernel,
    in_range,
    like,
    nothing_to_add,
    number,
    of_first_input,
    present_value,
    shape_of,
    size_of,
    wide,
)
from graphkiln.ops.records import (
    ARITHMETIC,
    BAD_INDEX,
    BY_ZERO,
    COMPLEX,
    MOVES_SIZES,
    NO_TEST,
    ON_CONSTANTS,
    OTHER_NAN,
    REAL,
    UNTESTED,
    Check,
    Condition,
    Inputs,
    OpInfo,
    Rule,
    guard,
    host,
    repair,
)
from graphkiln.ops.sizes import Holds, Sizes

_OUT_OF_RANGE = "An index is out of range"
_UINT8_VALUES = 256


def _indexed_axis(build: Builder, node: Node) -> int:
    axis = build.facts(node.inputs[2]).value if node.op == "GatherV2" else None
    return int(axis.array.flat[0]) if axis else 0


def _check_indices(build: Builder, node: Node) -> Check | None:
    values, axis = node.inputs[0], _indexed_axis(build, node)
    size = size_of(build, values, axis)
    check = in_range(build, node.inputs[1], size, _OUT_OF_RANGE)
    slice_shape = (build.facts(values).shape or ())[axis:][1:]
    if not check or node.op not in ("Gather", "GatherV2") or min(slice_shape, default=1) > 0:
        return check
    # With nothing to copy, the kernel never looks at an index.
    is_empty = compare(build, "Equal", build.op("Size", values, out_type=dtypes.INT64), 0)
    is_spared = build.op("LogicalAnd", is_empty, compare(build, "Greater", size, 0))
    return check._replace(holds=build.op("LogicalOr", check.holds, is_spared))


def _has_batch_dims(node: Node, inputs: Inputs) -> bool:
    return bool(node.attr("batch_dims"))


def _has_unknown_axis(node: Node, inputs: Inputs) -> bool:
    return not (inputs[2].value and inputs[2].proven)


def _gathers_leniently(node: Node, inputs: Inputs) -> bool:
    has_rank = inputs[0].proven and inputs[0].shape is not None
    return has_rank and not _has_batch_dims(node, inputs) and has_a_lenient_gpu_kernel(node, inputs)


def _zero_bad_slices(build: Builder, node: Node) -> list[Tensor]:
    values, indices, result = node.inputs[0], wide(build, node.inputs[1]), Tensor(node)
    rank, axis = len(build.facts(values).shape or ()), _indexed_axis(build, node)
    low = build.op("GreaterEqual", indices, number(build, 0))
    valid = build.op("LogicalAnd", low, build.op("Less", indices, size_of(build, values, axis)))
    for _ in range(axis + 1, rank if axis >= 0 else 0):
        valid = build.op("ExpandDims", valid, build.const(-1, dtypes.INT32))
    return [build.op("SelectV2", valid, result, like(build, result, 0))]


def _checks_points(node: Node, inputs: Inputs) -> bool:
    return bool(node.attr("bad_indices_policy") != b"IGNORE")


def _check_points(build: Builder, node: Node) -> Check | None:
    if node.op == "ScatterNd":
        points, shape = node.inputs[0], wide(build, node.inputs[2])
    else:
        points, shape = node.inputs[1], shape_of(build, node.inputs[0])
    depth = build.op("Pack", [size_of(build, points, -1)])
    sizes = build.op("StridedSlice", shape, number(build, [0]), depth, number(build, [1]))
    return in_range(build, points, sizes, _OUT_OF_RANGE)


def _zero_bad_points(build: Builder, node: Node) -> list[Tensor]:
    node.attrs = {**node.attrs, "bad_indices_policy": attrs.encode("string", b"IGNORE")}
    return node.outputs


def _points_may_be_flat(node: Node, inputs: Inputs) -> bool:
    return len(inputs[node.input_names.index("indices")].shape or ()) < 2


def _slices_anywhere(node: Node, inputs: Inputs) -> bool:
    """A Slice of a fixed size, or a StridedSlice like `x[:, i]`, with a computed beginning."""
    tensor, begin, extent = inputs[0], inputs[1], inputs[-1]
    if begin.source == Source.SHAPES or not extent.value or len(extent.value.shape) != 1:
        return False
    if node.op == "Slice":
        fixed = extent.proven and bool((extent.value.array >= 0).all())
        return fixed and begin.shape == extent.shape == (len(tensor.shape or ()),)
    if node.attr("ellipsis_mask") or node.attr("new_axis_mask") or not tensor.is_certain:
        return False
    axes, picked = range(len(extent.value.array)), node.attr("shrink_axis_mask")
    whole = node.attr("begin_mask") & node.attr("end_mask")
    return (
        extent.within(1, 1)
        and len(axes) <= len(tensor.shape or ())
        and not picked & (node.attr("begin_mask") | node.attr("end_mask"))
        and all((picked | whole) >> axis & 1 for axis in axes)
    )


def _check_window(build: Builder, node: Node) -> Check | None:
    tensor, begin, message = node.inputs[0], node.inputs[1], "A slice is out of range"
    extents = build.facts(node.inputs[-1]).value
    assert extents is not None
    checks = []
    for axis, extent in enumerate(extents.array.tolist()):
        if node.op == "Slice":
            limit = build.op("AddV2", size_of(build, tensor, axis), number(build, 1 - extent))
            checks.append(in_range(build, element(build, begin, axis), limit, message))
        elif node.attr("shrink_axis_mask") >> axis & 1:
            # A negative index counts from the end.
            index, size = element(build, begin, axis), size_of(build, tensor, axis)
            checks.append(below(build, index, size, message))
            lowest = -(build.facts(tensor).shape or ())[axis]
            if not build.facts(index).within(lowest, type_range(dtypes.INT64)[1]):
                holds = build.op("GreaterEqual", wide(build, index), number(build, lowest))
                checks.append(Check(holds, message))
    return every(build, *checks)


def _may_stride(node: Node, inputs: Inputs) -> bool:
    return not inputs[node.input_names.index("strides")].within(-1, 1)


def _is_deeper_than_its_indices(node: Node, inputs: Inputs) -> bool:
    narrow = inputs[0].dtype in (dtypes.UINT8, dtypes.INT8)
    depth = _UINT8_VALUES if inputs[0].dtype == dtypes.UINT8 else _UINT8_VALUES // 2
    return narrow and not inputs[1].within(0, depth)


def _check_lengths(build: Builder, node: Node) -> Check | None:
    size = size_of(build, node.inputs[0], node.attr("seq_dim"))
    limit = build.op("AddV2", size, number(build, 1))
    return in_range(build, node.inputs[1], limit, "A sequence length is out of range")


def _batches_fit(sizes: Sizes) -> Iterator[Holds]:
    if count := sizes.node.attr("batch_dims"):
        batch = sizes.of(1)[:count]
        yield from sizes.same(sizes.of(0)[: len(batch)], batch)


def _rows_fit(sizes: Sizes) -> Iterator[Holds]:
    if updates := sizes.of(2):
        yield from sizes.same(updates, [*sizes.of(1), *sizes.of(0)[1:]])


def _points_fit(sizes: Sizes) -> Iterator[Holds]:
    """XLA would broadcast a scalar."""
    points = sizes.of(1)
    yield len(points) < 2 or bool(sizes.of(2))


def _parts_fit(sizes: Sizes) -> Iterator[Holds]:
    count = sizes.node.attr("N")
    for position in range(count):
        indices = sizes.of(position)
        yield from sizes.same(sizes.of(count + position)[: len(indices)], indices)


def _has_open_shapes(node: Node, inputs: Inputs) -> bool:
    return not all(each.is_certain for each in inputs)


def _present_rows(build: Builder, update: Node) -> Tensor:
    return build.op("ResourceGather", *update.inputs[:2], dtype=update.inputs[-1].dtype)


def _present_points(build: Builder, update: Node) -> Tensor:
    return build.op("GatherNd", present_value(build, update), update.inputs[1])


def _zeros_on_a_gpu(mend: Callable[[Builder, Node], list[Tensor]], when: Condition) -> Rule:
    reason = "XLA clamps an index that is out of range, where TensorFlow gives zeros on a GPU"
    return replace(repair(mend, reason, when), targets=("cuda",))


_CHECKED_INDICES = guard(_check_indices, BAD_INDEX)
_CHECKED_POINTS = guard(_check_points, BAD_INDEX, _checks_points)
_GATHERS = (_zeros_on_a_gpu(_zero_bad_slices, _gathers_leniently), _CHECKED_INDICES)
# A guard could not say what the plain kernel would do with flat indices, or with an unknown axis.
_SCATTERS_POINTS = (host(NO_TEST, _points_may_be_flat), UNCHECKED_ON_A_GPU, _CHECKED_POINTS)
_ASSIGNS_A_SLICE = (
    host("XLA cannot assign to a slice that skips elements", _may_stride),
    # XLA would raise if the value turned out to need broadcasting.
    host(NO_TEST, _has_open_shapes),
)

OPS = (
    OpInfo(
        "Gather",
        REAL,
        _GATHERS,
        algebra=algebra.MOVES,
        evaluation=ARITHMETIC,
        bounds=of_first_input,
        flops=0,
    ),
    OpInfo(
        "GatherV2",
        COMPLEX,
        [host(NO_TEST, _has_unknown_axis), *_GATHERS],
        shape_check=_batches_fit,
        algebra=algebra.MOVES,
        evaluation=MOVES_SIZES,
        bounds=of_first_input,
        flops=0,
    ),
    OpInfo(
        "ResourceGather",
        REAL,
        [host("XLA clamps an index into its own batch", _has_batch_dims), *_GATHERS],
        algebra=algebra.MOVES,
        flops=0,
    ),
    OpInfo(
        "GatherNd",
        REAL,
        [_zeros_on_a_gpu(_zero_bad_points, has_a_lenient_gpu_kernel), _CHECKED_POINTS],
        algebra=algebra.MOVES,
        flops=0,
    ),
    OpInfo("ResourceGatherNd ScatterUpdate", flops=0),
    OpInfo("ScatterNd", COMPLEX, _SCATTERS_POINTS),
    OpInfo(
        "ResourceScatterNdAdd ResourceScatterNdSub TensorScatterAdd TensorScatterSub",
        REAL,
        _SCATTERS_POINTS,
        algebra=algebra.SCATTERS,
        idle_operand=nothing_to_add,
        scatters=True,
        shape_check=_points_fit,
    ),
    OpInfo(
        "ResourceScatterNdUpdate TensorScatterUpdate",
        REAL,
        _SCATTERS_POINTS,
        algebra=algebra.SCATTERS,
        shape_check=_points_fit,
        idle_operand=_present_points,
        scatters=True,
        flops=0,
    ),
    OpInfo(
        "TensorScatterMax TensorScatterMin",
        REAL,
        [host(OTHER_NAN, floats), *_SCATTERS_POINTS],
        algebra=algebra.SCATTERS,
        shape_check=_points_fit,
    ),
    OpInfo(
        "ResourceScatterAdd ResourceScatterSub",
        REAL,
        [UNCHECKED_ON_A_GPU, _CHECKED_INDICES],
        shape_check=_rows_fit,
        idle_operand=nothing_to_add,
        scatters=True,
    ),
    OpInfo(
        "ResourceScatterMul",
        REAL,
        [UNCHECKED_ON_A_GPU, _CHECKED_INDICES],
        shape_check=_rows_fit,
        idle_operand=lambda build, node: like(build, node.inputs[-1], 1),
        scatters=True,
    ),
    OpInfo(
        "ResourceScatterUpdate",
        REAL,
        [UNCHECKED_ON_A_GPU, _CHECKED_INDICES],
        shape_check=_rows_fit,
        idle_operand=_present_rows,
        scatters=True,
        flops=0,
    ),
    OpInfo(
        "ResourceScatterMax ResourceScatterMin",
        REAL,
        [host(OTHER_NAN, floats), _CHECKED_INDICES],
        shape_check=_rows_fit,
        idle_operand=_present_rows,
        scatters=True,
    ),
    OpInfo("ResourceScatterDiv", UNTESTED, [host(BY_ZERO)]),
    OpInfo(
        "Slice StridedSlice",
        COMPLEX,
        [guard(_check_window, BAD_INDEX, _slices_anywhere)],
        algebra=algebra.MOVES,
        evaluation=MOVES_SIZES,
        bounds=of_first_input,
        moves_freely=_slices_anywhere,
        flops=0,
    ),
    OpInfo("StridedSliceGrad", COMPLEX, algebra=algebra.MOVES, flops=0),
    OpInfo(
        "TensorStridedSliceUpdate", COMPLEX, _ASSIGNS_A_SLICE, algebra=algebra.OVERWRITES, flops=0
    ),
    OpInfo("ResourceStridedSliceAssign", REAL, _ASSIGNS_A_SLICE, scatters=True, flops=0),
    OpInfo(
        "OneHot",
        REAL,
        [host("XLA's positions would wrap around", _is_deeper_than_its_indices)],
        flops=0,
    ),
    OpInfo("ReverseSequence", REAL, [guard(_check_lengths, BAD_INDEX)], flops=0),
    OpInfo("DynamicStitch", REAL, shape_check=_parts_fit, evaluation=ON_CONSTANTS, flops=0),
    OpInfo("ParallelDynamicStitch", REAL, shape_check=_parts_fit, flops=0),
    OpInfo("DynamicPartition", UNTESTED, pads_its_result=True, flops=0),
    OpInfo("InvertPermutation", UNTESTED, [host(BAD_INDEX)], evaluation=ON_CONSTANTS),
    OpInfo("SparseToDense", UNTESTED, [host(BAD_INDEX)], flops=0, sized_by_data=True),
    OpInfo("UnravelIndex XlaGather", UNTESTED),
    # TensorFlow has no kernels of its own for these, and gives each to XLA alone.
    OpInfo("XlaDynamicSlice", REAL, algebra=algebra.MOVES, flops=0),
    OpInfo("XlaDynamicUpdateSlice", REAL, algebra=algebra.OVERWRITES, flops=0),
)
