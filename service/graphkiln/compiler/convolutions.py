"""Writes a convolution as a product of its input's patches and its kernel, in StableHLO text.

XLA hands a convolution to cuDNN, and only a GPU can say which of cuDNN's engines suits it. With no
GPU, XLA names the engine -1, and the executable fails when it runs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    element: str

    def __str__(self) -> str:
        return f"tensor<{'x'.join([*map(str, self.shape), self.element])}>"


class Window(NamedTuple):
    """Along one spatial axis."""

    stride: int
    padding: tuple[int, int]
    input_dilation: int
    kernel_dilation: int
    is_reversed: bool


@dataclass(frozen=True)
class Convolution:
    """None of its tensors is empty."""

    input: Tensor
    kernel: Tensor
    output: Tensor
    input_axes: tuple[int, ...]
    """Batch, spatial axes, feature."""
    kernel_axes: tuple[int, ...]
    """Spatial axes, input feature, output feature."""
    output_axes: tuple[int, ...]
    """Batch, spatial axes, feature."""
    windows: tuple[Window, ...]
    feature_groups: int
    batch_groups: int
    precision: str
    """Its `precision_config` attribute."""


class _Value(NamedTuple):
    name: str
    type: Tensor


class _Body:
    """The lines of a function."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, op: str, operands: Sequence[_Value], attributes: str, result: Tensor) -> _Value:
        value = _Value(f"%{len(self.lines)}", result)
        names = ", ".join(each.name for each in operands)
        types = ", ".join(str(each.type) for each in operands)
        self.lines.append(
            f'{value.name} = "stablehlo.{op}"({names}) {{{attributes}}} : ({types}) -> {result}'
        )
        return value

    def reshape(self, value: _Value, *shape: int) -> _Value:
        return self.add("reshape", [value], "", Tensor(shape, value.type.element))

    def transpose(self, value: _Value, axes: Sequence[int]) -> _Value:
        result = Tensor(tuple(value.type.shape[axis] for axis in axes), value.type.element)
        return self.add("transpose", [value], _array("permutation", axes), result)

    def filled(self, number: int, result: Tensor) -> _Value:
        scalar = Tensor((), "i32")
        constant = self.add("constant", [], f"value = dense<{number}> : {scalar}", scalar)
        converted = self.add("convert", [constant], "", Tensor((), result.element))
        return self.add("broadcast_in_dim", [converted], _array("broadcast_dimensions", []), result)


def as_product(convolution: Convolution, name: str) -> str:
    """A private function of the input and the kernel."""
    body, output = _Body(), convolution.output
    image = body.transpose(_Value("%input", convolution.input), convolution.input_axes)
    kernel = body.transpose(_Value("%kernel", convolution.kernel), convolution.kernel_axes)
    if mirrored := [axis for axis, each in enumerate(convolution.windows) if each.is_reversed]:
        kernel = body.add("reverse", [kernel], _array("dimensions", mirrored), kernel.type)
    *taps, inputs, outputs = kernel.type.shape
    batch, *places, _ = (output.shape[axis] for axis in convolution.output_axes)
    patches = _patches(body, image, convolution.windows, places, taps) if taps else image

    # Each group of the batch or of the features meets its own share of the output features.
    by_batch, by_feature = convolution.batch_groups, convolution.feature_groups
    groups, rows, area = by_batch * by_feature, batch * math.prod(places), math.prod(taps)
    patches = body.reshape(patches, by_batch, rows, area, by_feature, inputs)
    patches = body.reshape(body.transpose(patches, [0, 3, 1, 2, 4]), groups, rows, area * inputs)
    kernel = body.reshape(kernel, area * inputs, groups, outputs // groups)
    product = body.add(
        "dot_general",
        [patches, kernel],
        f"precision_config = {convolution.precision}, dot_dimension_numbers = #stablehlo.dot<"
        "lhs_batching_dimensions = [0], rhs_batching_dimensions = [1], "
        "lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [0]>",
        Tensor((groups, rows, outputs // groups), output.element),
    )
    product = body.reshape(body.transpose(product, [1, 0, 2]), batch, *places, outputs)
    axes = [convolution.output_axes.index(axis) for axis in range(len(output.shape))]
    returned = body.transpose(product, axes)
    parameters = f"%input: {convolution.input}, %kernel: {convolution.kernel}"
    heading = f"func.func private @{name}({parameters}) -> {output} {{"
    return "\n".join([heading, *body.lines, f"func.return {returned.name} : {output}", "}"])


def _patches(
    body: _Body,
    image: _Value,
    windows: Sequence[Window],
    places: Sequence[int],
    taps: Sequence[int],
) -> _Value:
    """What each tap of the kernel meets at each place, as (batch, *places, *taps, feature)."""
    rank, (batch, *_, features) = len(windows), image.type.shape
    grid = Tensor((*places, *taps, 1), "i32")

    def counted(axis: int, step: int) -> _Value:
        count = body.add("iota", [], f"iota_dimension = {axis} : i64", grid)
        return body.add("multiply", [count, body.filled(step, grid)], "", grid)

    coordinates = [
        body.add(
            "add",
            [counted(axis, window.stride), counted(rank + axis, window.kernel_dilation)],
            "",
            grid,
        )
        for axis, window in enumerate(windows)
    ]
    indices = body.add(
        "concatenate",
        coordinates,
        f"dimension = {2 * rank} : i64",
        Tensor((*places, *taps, rank), "i32"),
    )
    spatial = list(range(1, rank + 1))
    return body.add(
        "gather",
        [_padded(body, image, windows), indices],
        f"{_array('slice_sizes', [batch, *[1] * rank, features])}, "
        f"dimension_numbers = #stablehlo.gather<offset_dims = [0, {2 * rank + 1}], "
        f"collapsed_slice_dims = {spatial}, start_index_map = {spatial}, "
        f"index_vector_dim = {2 * rank}>",
        Tensor((batch, *places, *taps, features), image.type.element),
    )


def _padded(body: _Body, image: _Value, windows: Sequence[Window]) -> _Value:
    batch, *sizes, features = image.type.shape
    padded = [
        (size - 1) * each.input_dilation + 1 + sum(each.padding)
        for size, each in zip(sizes, windows, strict=True)
    ]
    amounts = {
        "edge_padding_low": [each.padding[0] for each in windows],
        "edge_padding_high": [each.padding[1] for each in windows],
        "interior_padding": [each.input_dilation - 1 for each in windows],
    }
    return body.add(
        "pad",
        [image, body.filled(0, Tensor((), image.type.element))],
        ", ".join(_array(name, [0, *each, 0]) for name, each in amounts.items()),
        Tensor((batch, *padded, features), image.type.element),
    )


def _array(name: str, numbers: Sequence[int]) -> str:
    return f"{name} = array<i64{': ' if numbers else ''}{', '.join(map(str, numbers))}>"
