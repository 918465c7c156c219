"""Convolutions and their gradients, in the forms that XLA compiles well for a CPU.

XLA's own code for a depthwise convolution, or for any on a small image, is many times slower than
TensorFlow's kernel. These forms are sums of shifted images and matrix products. They multiply the
padding as TensorFlow does, so an infinite weight spreads in the same way.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops import algebra
from graphkiln.ops.common import number
from graphkiln.ops.records import Inputs, Rule, repair

_MOST_TAPS = 49
_SMALL_IMAGE = 49
"""Places of the result, up to which copying out every patch costs less than XLA's own code."""
_WIDE = 128
"""Output channels, from which a product outweighs the copies around it at any size."""
_MOST_PRODUCTS = 9
_LARGEST_PATCHES = 1 << 25
_Pair = tuple[int, int]


@dataclass(frozen=True)
class _Geometry:
    batch: int
    image: _Pair
    depth: int
    window: _Pair
    channels: int
    """Of the result."""
    stride: int
    result: _Pair
    is_depthwise: bool

    @property
    def taps(self) -> list[_Pair]:
        return list(itertools.product(range(self.window[0]), range(self.window[1])))

    @property
    def spans(self) -> list[int]:
        """From the first pixel under a tap to the last."""
        return [(size - 1) * self.stride + 1 for size in self.result]

    @property
    def margins(self) -> list[_Pair]:
        sizes = zip(self.spans, self.window, self.image, strict=True)
        missing = [max(0, span + window - 1 - size) for span, window, size in sizes]
        return [(each // 2, each - each // 2) for each in missing]

    @property
    def is_small(self) -> bool:
        return math.prod(self.result) <= _SMALL_IMAGE

    @property
    def patches_fit(self) -> bool:
        size = self.batch * math.prod(self.result) * len(self.taps) * self.depth
        return len(self.taps) == 1 or size <= _LARGEST_PATCHES


def _geometry(node: Node, inputs: Inputs) -> _Geometry | None:
    """None unless its sizes are certain, and it is of the plain kind that TensorFlow accepts."""
    shapes = [each.shape or () for each in inputs]
    if node.op.endswith(("Input", "Filter")):
        position = int(node.op.endswith("Filter"))
        sizes = inputs[position]
        shapes[position] = tuple(sizes.value.array.flat) if sizes.value and sizes.proven else ()
    strides, padding = node.attr("strides"), node.attr("padding")
    if not (
        all(each.is_certain for each in inputs)
        and node.attr("T") in (dtypes.FLOAT32, dtypes.FLOAT64)
        and all(len(each) == 4 and min(each) > 0 for each in (*shapes, strides))
        and (node.attr("data_format"), set(node.attr("dilations"))) == (b"NHWC", {1})
        and padding != b"EXPLICIT"
        and strides == (1, strides[1], strides[1], 1)
    ):
        return None
    batch, height, width, depth = map(int, shapes[0])
    rows, columns, taken, channels = map(int, shapes[1])
    if is_depthwise := node.op.startswith("Depthwise"):
        channels = depth if channels == 1 else 0
    elif is_depthwise := taken == 1 < depth == channels:  # with a group for each channel
        taken = depth
    reach = (height, width) if padding == b"SAME" else (height - rows + 1, width - columns + 1)
    result = -(-reach[0] // strides[1]), -(-reach[1] // strides[1])
    whole = (batch, *result, channels)
    if taken != depth or min(whole) < 1 or rows * columns > _MOST_TAPS or set(shapes[2:]) - {whole}:
        return None
    image, window = (height, width), (rows, columns)
    return _Geometry(batch, image, depth, window, channels, strides[1], result, is_depthwise)


_Recipe = Callable[[Builder, Node, _Geometry], Tensor]


def _form(depthwise: _Recipe | None, dense: _Recipe, pays: Callable[[_Geometry], bool]) -> Rule:
    """`pays` says when the dense recipe does."""

    def recipe_for(geometry: _Geometry | None) -> _Recipe | None:
        if geometry is None or geometry.is_depthwise:
            return depthwise if geometry else None
        return dense if geometry.patches_fit and (geometry.is_small or pays(geometry)) else None

    def rewrite(build: Builder, node: Node) -> list[Tensor]:
        geometry = _geometry(node, tuple(map(build.facts, node.inputs)))
        recipe = recipe_for(geometry)
        return [recipe(build, node, geometry)] if geometry and recipe else node.outputs

    return repair(rewrite, "", lambda node, inputs: bool(recipe_for(_geometry(node, inputs))))


def _depthwise(build: Builder, node: Node, geometry: _Geometry) -> Tensor:
    images, weights = node.inputs
    return _weighted_sum(build, _under_taps(build, images, geometry), weights, geometry)


def _depthwise_input_gradient(build: Builder, node: Node, geometry: _Geometry) -> Tensor:
    _, weights, gradient = node.inputs
    spread = _spread(build, gradient, geometry, geometry.depth)
    shifted = (_from_tap(build, spread, tap, geometry, 0) for tap in geometry.taps)
    return _weighted_sum(build, shifted, weights, geometry)


def _product(build: Builder, node: Node, geometry: _Geometry) -> Tensor:
    images, weights = node.inputs
    kernel = _reshape(build, weights, -1, geometry.channels)
    product = build.op("MatMul", _patches(build, images, geometry), kernel)
    return _reshape(build, product, geometry.batch, *geometry.result, geometry.channels)


def _input_gradient(build: Builder, node: Node, geometry: _Geometry) -> Tensor:
    kernel, gradient = (_reshape(build, each, -1, geometry.channels) for each in node.inputs[1:])
    product = build.op("MatMul", gradient, kernel, transpose_b=True)
    depth = len(geometry.taps) * geometry.depth
    patches = _reshape(build, product, geometry.batch, *geometry.result, depth)
    spread = _spread(build, patches, geometry, depth)
    shifted = [
        _from_tap(build, spread, tap, geometry, index * geometry.depth)
        for index, tap in enumerate(geometry.taps)
    ]
    return _sum(build, shifted)


def _filter_gradient(build: Builder, node: Node, geometry: _Geometry) -> Tensor:
    images, _, gradient = node.inputs
    gradient = _reshape(build, gradient, -1, geometry.channels)
    if geometry.is_small:
        parts = [_patches(build, images, geometry)]
    else:
        shifted = _under_taps(build, images, geometry)
        parts = [_reshape(build, each, -1, geometry.depth) for each in shifted]
    products = [build.op("MatMul", each, gradient, transpose_a=True) for each in parts]
    shape = *geometry.window, geometry.depth, geometry.channels
    return _reshape(build, build.op("Pack", products), *shape)


def _under_taps(build: Builder, images: Tensor, geometry: _Geometry) -> Iterator[Tensor]:
    """For each tap, the pixel that it meets at each place of the result."""
    padded = _pad(build, images, (0, 0), *geometry.margins, (0, 0))
    strides, spans = number(build, [1, geometry.stride, geometry.stride]), geometry.spans
    for row, column in geometry.taps:
        begin, end = [0, row, column], [geometry.batch, row + spans[0], column + spans[1]]
        yield build.op("StridedSlice", padded, number(build, begin), number(build, end), strides)


def _patches(build: Builder, images: Tensor, geometry: _Geometry) -> Tensor:
    first, *others = shifted = list(_under_taps(build, images, geometry))
    joined = build.op("ConcatV2", shifted, number(build, 3)) if others else first
    return _reshape(build, joined, -1, len(shifted) * geometry.depth)


def _spread(build: Builder, values: Tensor, geometry: _Geometry, depth: int) -> Tensor:
    """From one value at each place of the result, to an image that `_from_tap` can cut up."""
    batch, (rows, columns), stride = geometry.batch, geometry.result, geometry.stride
    if stride > 1:
        cells = _reshape(build, values, batch, rows, 1, columns, 1, depth)
        gaps = (0, 0), (0, stride - 1)
        apart = _pad(build, cells, (0, 0), *gaps, *gaps, (0, 0))
        values = _reshape(build, apart, batch, rows * stride, columns * stride, depth)
    sizes = zip(geometry.window, geometry.margins, geometry.image, geometry.result, strict=True)
    around = [
        (window - 1 - before, max(0, before + size - places * stride))
        for window, (before, _), size, places in sizes
    ]
    return _pad(build, values, (0, 0), *around, (0, 0))


def _from_tap(
    build: Builder, spread: Tensor, tap: _Pair, geometry: _Geometry, channel: int
) -> Tensor:
    """For each pixel, the value of the place at which this tap meets it."""
    begin = [0, geometry.window[0] - 1 - tap[0], geometry.window[1] - 1 - tap[1], channel]
    size = [geometry.batch, *geometry.image, geometry.depth]
    return build.op("Slice", spread, number(build, begin), number(build, size))


def _weighted_sum(
    build: Builder, shifted: Iterator[Tensor], weights: Tensor, geometry: _Geometry
) -> Tensor:
    flat = _reshape(build, weights, -1, geometry.depth)
    taps = build.node("Unpack", flat, num=len(geometry.taps)).outputs
    return _sum(build, [build.op("Mul", *pair) for pair in zip(shifted, taps, strict=True)])


def _sum(build: Builder, terms: Sequence[Tensor]) -> Tensor:
    def add(total: Tensor, term: Tensor) -> Tensor:
        node = build.node("AddV2", total, term)
        algebra.mark_as_accumulating(node)
        return Tensor(node)

    return functools.reduce(add, terms)


def _reshape(build: Builder, tensor: Tensor, *shape: int) -> Tensor:
    return build.op("Reshape", tensor, number(build, list(shape)))


def _pad(build: Builder, tensor: Tensor, *margins: _Pair) -> Tensor:
    if not any(map(any, margins)):
        return tensor
    return build.op("Pad", tensor, build.const(margins, dtypes.INT64))


FORWARD = _form(_depthwise, _product, lambda geometry: len(geometry.taps) == 1)
INPUT_GRADIENT = _form(
    _depthwise_input_gradient,
    _input_gradient,
    lambda geometry: len(geometry.taps) == 1 or geometry.channels >= _WIDE,
)
FILTER_GRADIENT = _form(
    None, _filter_gradient, lambda geometry: len(geometry.taps) <= _MOST_PRODUCTS
)
