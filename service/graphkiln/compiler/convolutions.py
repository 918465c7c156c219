"""Writes a convolution as a gather and a matrix product, in StableHLO text.

XLA hands a convolution to cuDNN, and only a GPU can say which of cuDNN's engines suits it. With no
GPU, XLA names the engine -1, and the executable fails when it runs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_SUMMED_AS = {"f16": "f32", "bf16": "f32"}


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

    @property
    def ordered_output(self) -> tuple[int, ...]:
        """The output's sizes, in the order of `output_axes`."""
        return tuple(self.output.shape[axis] for axis in self.output_axes)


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

    def convert(self, value: _Value, element: str) -> _Value:
        return self.add("convert", [value], "", Tensor(value.type.shape, element))

    def filled(self, number: int, result: Tensor) -> _Value:
        scalar = Tensor((), "i32")
        constant = self.add("constant", [], f"value = dense<{number}> : {scalar}", scalar)
        converted = self.convert(constant, result.element)
        return self.add("broadcast_in_dim", [converted], _array("broadcast_dimensions", []), result)

    def sum(self, value: _Value, axis: int) -> _Value:
        shape, element = value.type
        zero = self.filled(0, Tensor((), element))
        total = _Value(f"%{len(self.lines)}", Tensor(shape[:axis] + shape[axis + 1 :], element))
        self.lines.append(
            f"{total.name} = stablehlo.reduce({value.name} init: {zero.name}) applies "
            f"stablehlo.add across dimensions = [{axis}] : ({value.type}, {zero.type}) -> "
            f"{total.type}"
        )
        return total


def as_product(convolution: Convolution, name: str) -> str:
    """A private function of the input and the kernel."""
    body, output = _Body(), convolution.output
    image = body.transpose(_Value("%input", convolution.input), convolution.input_axes)
    kernel = body.transpose(_Value("%kernel", convolution.kernel), convolution.kernel_axes)
    if mirrored := [axis for axis, each in enumerate(convolution.windows) if each.is_reversed]:
        kernel = body.add("reverse", [kernel], _array("dimensions", mirrored), kernel.type)
    # The two orders differ in the size of what lies between the gather and the product.
    _, *sizes, features = image.type.shape
    _, *places, outputs = convolution.ordered_output
    patches = convolution.batch_groups * math.prod(places) * features
    order = _gather_first if patches <= math.prod(sizes) * outputs else _multiply_first
    axes = [convolution.output_axes.index(axis) for axis in range(len(output.shape))]
    returned = body.transpose(order(body, convolution, image, kernel), axes)
    parameters = f"%input: {convolution.input}, %kernel: {convolution.kernel}"
    heading = f"func.func private @{name}({parameters}) -> {output} {{"
    return "\n".join([heading, *body.lines, f"func.return {returned.name} : {output}", "}"])


def _gather_first(body: _Body, convolution: Convolution, image: _Value, kernel: _Value) -> _Value:
    """Multiplies the patch under each place with the whole kernel."""
    *taps, inputs, outputs = kernel.type.shape
    image = body.reshape(image, *image.type.shape[:-1], 1, image.type.shape[-1])
    patches = _under_taps(body, convolution, image, taps)
    kernel = body.reshape(kernel, 1, math.prod(taps) * inputs, outputs)
    product = _product(body, convolution, patches, kernel, convolution.output.element)
    return body.reshape(product, *convolution.ordered_output)


def _multiply_first(body: _Body, convolution: Convolution, image: _Value, kernel: _Value) -> _Value:
    """Multiplies each pixel with each tap, and adds up what belongs to each place."""
    *taps, inputs, outputs = kernel.type.shape
    _, *sizes, features = image.type.shape
    area, element = math.prod(taps), convolution.output.element
    pixels = body.reshape(image, math.prod(image.type.shape[:-1]), 1, features)
    kernel = body.reshape(kernel, area, inputs, outputs)
    product = _product(body, convolution, pixels, kernel, _SUMMED_AS.get(element, element))
    product = body.reshape(product, convolution.ordered_output[0], *sizes, area, outputs)
    total = body.sum(_under_taps(body, convolution, product, taps), axis=1)
    return body.reshape(body.convert(total, element), *convolution.ordered_output)


def _product(
    body: _Body, convolution: Convolution, rows: _Value, kernels: _Value, element: str
) -> _Value:
    """From (row, tap, feature) and (kernel, tap and input, output) to (row, kernel, output).

    Each group of the rows or of the features meets its own share of the outputs.
    """
    by_batch, by_feature = convolution.batch_groups, convolution.feature_groups
    (all_rows, area, features), (count, depth, outputs) = rows.type.shape, kernels.type.shape
    groups, height = by_batch * by_feature, all_rows // by_batch
    rows = body.reshape(rows, by_batch, height, area, by_feature, features // by_feature)
    rows = body.reshape(body.transpose(rows, [0, 3, 1, 2, 4]), groups, height, depth)
    product = body.add(
        "dot_general",
        [rows, body.reshape(kernels, count, depth, groups, outputs // groups)],
        f"precision_config = {convolution.precision}, dot_dimension_numbers = #stablehlo.dot<"
        "lhs_batching_dimensions = [0], rhs_batching_dimensions = [2], "
        "lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]>",
        Tensor((groups, height, count, outputs // groups), element),
    )
    return body.reshape(body.transpose(product, [1, 2, 0, 3]), height, count, outputs)


def _under_taps(
    body: _Body, convolution: Convolution, image: _Value, taps: Sequence[int]
) -> _Value:
    """From (batch, spatial axes, layer, feature) to (batch and place, tap, feature).

    The image has one layer for all the taps, or one for each.
    """
    (batch, *_, layers, features), element = image.type
    places, rank = convolution.ordered_output[1:-1], len(taps)
    grid = Tensor((*places, *taps, 1), "i32")

    def coordinate(steps: dict[int, int]) -> _Value:
        total = body.filled(0, grid)
        for axis, step in steps.items():
            count = body.add("iota", [], f"iota_dimension = {axis} : i64", grid)
            term = body.add("multiply", [count, body.filled(step, grid)], "", grid)
            total = body.add("add", [total, term], "", grid)
        return total

    coordinates = [
        coordinate({axis: window.stride, rank + axis: window.kernel_dilation})
        for axis, window in enumerate(convolution.windows)
    ]
    tap_number = {rank + axis: math.prod(taps[axis + 1 :]) for axis in range(rank)}
    indices = body.add(
        "concatenate",
        [*coordinates, coordinate(tap_number if layers > 1 else {})],
        f"dimension = {2 * rank} : i64",
        Tensor((*places, *taps, rank + 1), "i32"),
    )
    indexed = list(range(1, rank + 2))
    gathered = body.add(
        "gather",
        [_padded(body, image, convolution.windows), indices],
        f"{_array('slice_sizes', [batch, *[1] * len(indexed), features])}, "
        f"dimension_numbers = #stablehlo.gather<offset_dims = [0, {2 * rank + 1}], "
        f"collapsed_slice_dims = {indexed}, start_index_map = {indexed}, "
        f"index_vector_dim = {2 * rank}>",
        Tensor((batch, *places, *taps, features), element),
    )
    return body.reshape(gathered, batch * math.prod(places), math.prod(taps), features)


def _padded(body: _Body, image: _Value, windows: Sequence[Window]) -> _Value:
    batch, *sizes, layers, features = image.type.shape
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
        ", ".join(_array(name, [0, *each, 0, 0]) for name, each in amounts.items()),
        Tensor((batch, *padded, layers, features), image.type.element),
    )


def _array(name: str, numbers: Sequence[int]) -> str:
    return f"{name} = array<i64{': ' if numbers else ''}{', '.join(map(str, numbers))}>"
