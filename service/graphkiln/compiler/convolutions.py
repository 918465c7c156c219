"""Writes a convolution as a gather and a matrix product.

XLA hands a convolution to cuDNN, and only a GPU can say which of cuDNN's engines suits it. With no
GPU, XLA names the engine -1, and the executable fails when it runs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

_SUMMED_IN_FLOAT32 = ("f16", "bf16")


class _Window(NamedTuple):
    """Along one spatial axis."""

    stride: int
    padding: tuple[int, int]
    input_dilation: int
    kernel_dilation: int
    is_reversed: bool


@dataclass(frozen=True)
class _Convolution:
    places: tuple[int, ...]
    """The output's sizes: batch, spatial axes, feature."""
    element: Any
    windows: tuple[_Window, ...]
    feature_groups: int
    batch_groups: int
    precision: Any


def replace_by_product(op: Any) -> None:
    """Call it in the op's context. XLA itself turns a convolution of an empty tensor into zeros."""
    if any(0 in each.type.shape for each in (*op.operands, op.result)):
        return
    axes = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
    inputs = (
        axes.input_batch_dimension,
        *axes.input_spatial_dimensions,
        axes.input_feature_dimension,
    )
    features = axes.kernel_input_feature_dimension, axes.kernel_output_feature_dimension
    outputs = (
        axes.output_batch_dimension,
        *axes.output_spatial_dimensions,
        axes.output_feature_dimension,
    )
    convolution = _read(op, outputs)
    with ir.InsertionPoint(op):
        image = _transpose(op.operands[0], inputs)
        kernel = _transpose(op.operands[1], (*axes.kernel_spatial_dimensions, *features))
        if mirrored := [axis for axis, each in enumerate(convolution.windows) if each.is_reversed]:
            kernel = stablehlo.reverse(kernel, _array(mirrored))
        # The two orders differ in the size of what lies between the gather and the product.
        _, *sizes, depth = image.type.shape
        _, *places, channels = convolution.places
        patches = convolution.batch_groups * math.prod(places) * depth
        order = _gather_first if patches <= math.prod(sizes) * channels else _multiply_first
        back = [outputs.index(axis) for axis in range(len(outputs))]
        op.result.replace_all_uses_with(_transpose(order(convolution, image, kernel), back))
    op.erase()


def _read(op: Any, output_axes: Sequence[int]) -> _Convolution:
    given, rank = op.attributes, len(output_axes) - 2

    def per_axis(name: str, default: int) -> list[Any]:
        return list(given[name]) if name in given else [default] * rank

    padding = np.array(given["padding"]) if "padding" in given else np.zeros((rank, 2), int)
    windows = map(
        _Window,
        per_axis("window_strides", 1),
        padding.tolist(),
        per_axis("lhs_dilation", 1),
        per_axis("rhs_dilation", 1),
        per_axis("window_reversal", False),
    )
    return _Convolution(
        tuple(op.result.type.shape[axis] for axis in output_axes),
        op.result.type.element_type,
        tuple(windows),
        given["feature_group_count"].value,
        given["batch_group_count"].value,
        given["precision_config"] if "precision_config" in given else None,  # noqa: SIM401
    )


def _gather_first(convolution: _Convolution, image: Any, kernel: Any) -> Any:
    """Multiplies the patch under each place with the whole kernel."""
    *taps, inputs, outputs = kernel.type.shape
    image = _reshape(image, *image.type.shape[:-1], 1, image.type.shape[-1])
    patches = _under_taps(convolution, image, taps)
    kernel = _reshape(kernel, 1, math.prod(taps) * inputs, outputs)
    return _reshape(
        _product(convolution, patches, kernel, convolution.element), *convolution.places
    )


def _multiply_first(convolution: _Convolution, image: Any, kernel: Any) -> Any:
    """Multiplies each pixel with each tap, and adds up what belongs to each place."""
    *taps, inputs, outputs = kernel.type.shape
    _, *sizes, features = image.type.shape
    area, element = math.prod(taps), convolution.element
    wide = ir.F32Type.get() if str(element) in _SUMMED_IN_FLOAT32 else element
    pixels = _reshape(image, math.prod(image.type.shape[:-1]), 1, features)
    product = _product(convolution, pixels, _reshape(kernel, area, inputs, outputs), wide)
    product = _reshape(product, convolution.places[0], *sizes, area, outputs)
    total = _sum_over_taps(_under_taps(convolution, product, taps))
    return _reshape(stablehlo.convert(_type(total.type.shape, element), total), *convolution.places)


def _product(convolution: _Convolution, rows: Any, kernels: Any, element: Any) -> Any:
    """From (row, tap, feature) and (kernel, tap and input, output) to (row, kernel, output).

    Each group of the rows or of the features meets its own share of the outputs.
    """
    by_batch, by_feature = convolution.batch_groups, convolution.feature_groups
    (all_rows, area, features), (count, depth, outputs) = rows.type.shape, kernels.type.shape
    groups, height = by_batch * by_feature, all_rows // by_batch
    rows = _reshape(rows, by_batch, height, area, by_feature, features // by_feature)
    product = stablehlo.dot_general(
        _type((groups, height, count, outputs // groups), element),
        _reshape(_transpose(rows, [0, 3, 1, 2, 4]), groups, height, depth),
        _reshape(kernels, count, depth, groups, outputs // groups),
        stablehlo.DotDimensionNumbers.get(
            lhs_batching_dimensions=[0],
            rhs_batching_dimensions=[2],
            lhs_contracting_dimensions=[2],
            rhs_contracting_dimensions=[1],
        ),
        precision_config=convolution.precision,
    )
    return _reshape(_transpose(product, [1, 2, 0, 3]), height, count, outputs)


def _under_taps(convolution: _Convolution, image: Any, taps: Sequence[int]) -> Any:
    """From (batch, spatial axes, layer, feature) to (batch and place, tap, feature).

    The image has one layer for all the taps, or one for each.
    """
    batch, *_, layers, features = image.type.shape
    places, rank = convolution.places[1:-1], len(taps)
    grid = _type((*places, *taps, 1), ir.IntegerType.get_signless(32))

    def coordinate(steps: dict[int, int]) -> Any:
        total = _filled(0, grid)
        for axis, step in steps.items():
            term = stablehlo.multiply(stablehlo.iota(grid, axis), _filled(step, grid))
            total = stablehlo.add(total, term)
        return total

    coordinates = [
        coordinate({axis: window.stride, rank + axis: window.kernel_dilation})
        for axis, window in enumerate(convolution.windows)
    ]
    tap_number = {rank + axis: math.prod(taps[axis + 1 :]) for axis in range(rank)}
    coordinates.append(coordinate(tap_number if layers > 1 else {}))
    indexed = list(range(1, rank + 2))
    gathered = stablehlo.gather(
        _padded(image, convolution.windows),
        stablehlo.concatenate(coordinates, 2 * rank),
        stablehlo.GatherDimensionNumbers.get(
            offset_dims=[0, 2 * rank + 1],
            collapsed_slice_dims=indexed,
            operand_batching_dims=[],
            start_indices_batching_dims=[],
            start_index_map=indexed,
            index_vector_dim=2 * rank,
        ),
        _array([batch, *[1] * len(indexed), features]),
    )
    return _reshape(gathered, batch * math.prod(places), math.prod(taps), features)


def _padded(image: Any, windows: Sequence[_Window]) -> Any:
    low, high = ([each.padding[side] for each in windows] for side in (0, 1))
    between = [each.input_dilation - 1 for each in windows]
    zero = _filled(0, _type((), image.type.element_type))
    return stablehlo.pad(image, zero, *(_array([0, *each, 0, 0]) for each in (low, high, between)))


def _sum_over_taps(value: Any) -> Any:
    (rows, _, features), element = value.type.shape, value.type.element_type
    scalar = _type((), element)
    total = stablehlo.ReduceOp(
        [_type((rows, features), element)], [value], [_filled(0, scalar)], _array([1])
    )
    block = total.regions[0].blocks.append(scalar, scalar)
    with ir.InsertionPoint(block):
        stablehlo.return_([stablehlo.add(*block.arguments)])
    return total.result


def _filled(number: int, result: Any) -> Any:
    value: Any = np.array(number, np.int32)
    constant = stablehlo.constant(ir.DenseElementsAttr.get(value))
    scalar = stablehlo.convert(_type((), result.element_type), constant)
    return stablehlo.broadcast_in_dim(result, scalar, _array([]))


def _reshape(value: Any, *shape: int) -> Any:
    return stablehlo.reshape(_type(shape, value.type.element_type), value)


def _transpose(value: Any, axes: Sequence[int]) -> Any:
    return stablehlo.transpose(value, _array(axes))


def _type(shape: Sequence[int], element: Any) -> Any:
    return ir.RankedTensorType.get(list(shape), element)


def _array(numbers: Sequence[int]) -> Any:
    return ir.DenseI64ArrayAttr.get(list(numbers))
