"""Pools and their gradients."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops import algebra
from graphkiln.ops.common import attr_is
from graphkiln.ops.records import REAL, UNTESTED, FlopCount, Inputs, OpInfo, host, repair
from graphkiln.ops.reductions import PASSES_OVER_NAN
from graphkiln.ops.sizes import Holds, Sizes

_LARGEST_WINDOW = 25
_OTHER_MAXIMUM = "XLA may send the gradient to another of equal maxima"


def _has_small_known_windows(node: Node, inputs: Inputs) -> bool:
    """A pool over float NHWC images of a proven size, whose windows have few elements."""
    images, window, strides = inputs[0], node.attr("ksize"), node.attr("strides")
    if node.attr("data_format") != b"NHWC" or node.attr("padding") == b"EXPLICIT":
        return False
    if not images.proven or images.dtype not in dtypes.FLOATS or not images.shape:
        return False
    if not len(images.shape) == len(window) == len(strides) == 4 or 0 in images.shape:
        return False
    spatial = {window[0], window[3], strides[0], strides[3]} == {1} and min(*window, *strides) > 0
    fits = images.shape[1] >= window[1] and images.shape[2] >= window[2]
    return spatial and fits and max(math.prod(window), math.prod(strides)) <= _LARGEST_WINDOW


def _is_tiled(node: Node, inputs: Inputs) -> bool:
    return node.attr("ksize") == node.attr("strides") and _has_small_known_windows(node, inputs)


def _gradient_by_elements(build: Builder, node: Node) -> list[Tensor]:
    """XLA's own form, select-and-scatter, does not always pick the first of equal maxima.

    On a CPU it also takes half of a small convnet's step.
    """
    images, _, gradient = node.inputs
    sizes = np.array((build.facts(images).shape or ())[1:3])
    window, strides = np.array(node.attr("ksize")[1:3]), np.array(node.attr("strides")[1:3])
    reach = sizes if node.attr("padding") == b"SAME" else sizes - window + 1
    counts = -(-reach // strides)
    before = np.maximum((counts - 1) * strides + window - sizes, 0) // 2
    # A grid of stride-sized cells, so that each place in a window is one slice of all the cells.
    cells = np.maximum(counts + (window - 1) // strides, -(-(before + sizes) // strides))
    depth = build.op("Slice", build.op("Shape", images), _ints(build, [3]), _ints(build, [1]))

    def reshaped(tensor: Tensor, *middle: int) -> Tensor:
        shape = build.op("ConcatV2", [_ints(build, [-1, *middle]), depth], _ints(build, 0))
        return build.op("Reshape", tensor, shape)

    margins = [(0, 0), *zip(before, cells * strides - sizes - before, strict=True), (0, 0)]
    padded = build.op("PadV2", images, _ints(build, margins), build.const(-math.inf, images.dtype))
    grid = reshaped(padded, cells[0], strides[0], cells[1], strides[1])
    winner = _first_largest(build, grid, window, strides, counts)
    gradient = reshaped(gradient, counts[0], 1, counts[1], 1)

    parts = []
    for shift in itertools.product(*map(range, -(-window // strides))):
        rows, columns = (shift[i] * strides[i] + np.arange(strides[i]) for i in range(2))
        inside = (rows[:, None] < window[0]) & (columns < window[1])
        places = np.where(inside, rows[:, None] * window[1] + columns, -1)
        won = build.op("Equal", winner, _ints(build, places[None, None, :, None, :, None]))
        part = build.op("SelectV2", won, gradient, build.const(0, gradient.dtype))
        down, across = zip(shift, cells - counts - shift, strict=True)
        around = [(0, 0), down, (0, 0), across, (0, 0), (0, 0)]
        parts.append(build.op("Pad", part, _ints(build, around)))
    total = reshaped(build.op("AddN", parts), *(cells * strides))
    return [build.op("Slice", total, _ints(build, [0, *before, 0]), _ints(build, [-1, *sizes, -1]))]


def _first_largest(
    build: Builder, grid: Tensor, window: np.ndarray, strides: np.ndarray, counts: np.ndarray
) -> Tensor:
    """For each window, the place of its winner, counted row by row."""
    size = _ints(build, [-1, counts[0], 1, counts[1], 1, -1])
    starts = (
        [0, *divmod(row, strides[0]), *divmod(column, strides[1]), 0]
        for row, column in itertools.product(*map(range, window))
    )
    largest, *others = (build.op("Slice", grid, _ints(build, start), size) for start in starts)
    winner = _ints(build, 0)
    for place, value in enumerate(others, 1):
        wins = build.op("Greater", value, largest)
        largest = build.op("SelectV2", wins, value, largest)
        winner = build.op("SelectV2", wins, _ints(build, place), winner)
    return winner


def _pooled_fits(sizes: Sizes) -> Iterator[Holds]:
    """The gradient has the batch and the channels of the images."""
    images, gradient = sizes.listed(0), sizes.of(1)
    channels = 1 if sizes.node.attr("data_format").startswith(b"NC") else -1
    if len(images) == len(gradient) > 1:
        yield from sizes.same([images[0], images[channels]], [gradient[0], gradient[channels]])


def _ints(build: Builder, values: object) -> Tensor:
    return build.const(values, dtypes.INT32)


def _windows(result: int) -> FlopCount:
    """`result` is the forward result's position among the inputs and then the outputs."""

    def count(node: Node, inputs: Inputs, outputs: Inputs) -> float:
        window = math.prod(map(abs, node.attr("ksize")[:5]), start=1.0)
        return (*inputs, *outputs)[result].element_count * window

    return count


_NO_EXPLICIT_PADDING = host(
    "XLA cannot pool with explicit padding", attr_is("padding", b"EXPLICIT")
)

OPS = (
    OpInfo("AvgPool AvgPool3D", REAL, heavy=True, flops=_windows(1)),
    OpInfo(
        "AvgPool3DGrad AvgPoolGrad", REAL, shape_check=_pooled_fits, heavy=True, flops=_windows(1)
    ),
    OpInfo(
        "MaxPool",
        REAL,
        [_NO_EXPLICIT_PADDING, PASSES_OVER_NAN],
        algebra=algebra.CLAMP,
        heavy=True,
        flops=_windows(1),
    ),
    OpInfo("MaxPool3D", REAL, [PASSES_OVER_NAN], heavy=True, flops=_windows(1)),
    OpInfo("MaxPoolV2", REAL, [PASSES_OVER_NAN], algebra=algebra.CLAMP, heavy=True),
    OpInfo(
        "MaxPoolGrad",
        REAL,
        [
            _NO_EXPLICIT_PADDING,
            repair(_gradient_by_elements, _OTHER_MAXIMUM, _has_small_known_windows),
            host(_OTHER_MAXIMUM),
        ],
        heavy=True,
        faster_on_cpu=repair(_gradient_by_elements, "", _is_tiled),
        flops=_windows(2),
    ),
    OpInfo("MaxPoolGradV2", UNTESTED, [host(_OTHER_MAXIMUM)], heavy=True),
    OpInfo(
        "MaxPool3DGrad",
        UNTESTED,
        [host("XLA sends the gradient to only one of equal maxima")],
        heavy=True,
        flops=_windows(2),
    ),
    OpInfo("MaxPool3DGradGrad MaxPoolGradGrad MaxPoolGradGradV2", UNTESTED, heavy=True),
)
