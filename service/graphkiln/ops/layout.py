"""Ops that read shapes, fill tensors, or move their elements without looking at them."""

import functools
from collections.abc import Iterator

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Bounds, hull, type_range
from graphkiln.ir.graph import Node
from graphkiln.ops import algebra
from graphkiln.ops.common import (
    below,
    every,
    number,
    of_first_input,
    size_of,
)
from graphkiln.ops.records import (
    ARITHMETIC,
    COMPLEX,
    MOVES_SIZES,
    NEVER_GROWS,
    ON_CONSTANTS,
    REAL,
    UNTESTED,
    Check,
    Inputs,
    OpInfo,
    guard,
)
from graphkiln.ops.sizes import Holds, Sizes


def any_size(node: Node, inputs: Inputs, port: int) -> Bounds:
    return 0, type_range(node.dtypes[port])[1]


def _of_all_parts(node: Node, inputs: Inputs, port: int) -> Bounds | None:
    return functools.reduce(hull, (each.bounds for each in inputs[: node.attr("N")]))


def _of_range(node: Node, inputs: Inputs, port: int) -> Bounds | None:
    start, limit, delta = (each.bounds for each in inputs)
    return (start[0], limit[1] - 1) if start and limit and delta and delta[0] > 0 else None


def _check_band(build: Builder, node: Node) -> Check | None:
    checks = []
    for width, axis in zip(node.inputs[1:], (-2, -1), strict=True):
        if not build.facts(width).within(type_range(dtypes.INT64)[0], 0):
            limit = build.op("AddV2", size_of(build, node.inputs[0], axis), number(build, 1))
            checks.append(below(build, width, limit, "The band is wider than the matrix"))
    return every(build, *checks)


def _stretches(sizes: Sizes) -> list[Holds]:
    """XLA would repeat an axis to reach a multiple of its size."""
    return sizes.broadcast(sizes.of(0), sizes.listed(1), both=False)


def _is_square(sizes: Sizes) -> list[Holds]:
    shape = sizes.of(0)
    return sizes.same(shape[: len(shape) // 2], shape[len(shape) // 2 :])


def _folds_back(sizes: Sizes) -> Iterator[Holds]:
    margins, skipped = sizes.listed(1), int(sizes.node.attr("mode") == b"REFLECT")
    for size, before, after in zip(sizes.of(0), margins[::2], margins[1::2], strict=False):
        if isinstance(before, int) and isinstance(after, int) and before + after:
            yield sizes.less(before + after + max(before, after), size, by=skipped)


def _mirror_fits(sizes: Sizes) -> Iterator[Holds]:
    shape, skipped = sizes.of(0), int(sizes.node.attr("mode") == b"REFLECT")
    for position, margin in enumerate(sizes.listed(1)[: 2 * len(shape)]):
        yield margin == 0 or sizes.less(margin, shape[position // 2], by=skipped)


OPS = (
    OpInfo(
        "Rank Shape ShapeN Size",
        COMPLEX,
        algebra=algebra.OPAQUE,
        bounds=any_size,
        reads_only_shapes=True,
        flops=0,
    ),
    OpInfo("BroadcastArgs BroadcastGradientArgs", REAL, evaluation=NEVER_GROWS),
    OpInfo("ConcatOffset", REAL, evaluation=ON_CONSTANTS),
    OpInfo("DataFormatDimMap DataFormatVecPermute LinSpace", REAL),
    OpInfo("Range", REAL, evaluation=ON_CONSTANTS, bounds=_of_range),
    OpInfo("Fill", COMPLEX, algebra=algebra.SPREADS, evaluation=ON_CONSTANTS, flops=0),
    OpInfo("OnesLike ZerosLike", COMPLEX, algebra=algebra.OPAQUE, evaluation=ON_CONSTANTS, flops=0),
    OpInfo("Pad", COMPLEX, algebra=algebra.MOVES, evaluation=ON_CONSTANTS, flops=0),
    OpInfo(
        "Reshape",
        COMPLEX,
        algebra=algebra.MOVES,
        evaluation=MOVES_SIZES,
        bounds=of_first_input,
        reshapes=True,
        flops=0,
    ),
    OpInfo(
        "ExpandDims Squeeze",
        COMPLEX,
        algebra=algebra.MOVES,
        evaluation=ARITHMETIC,
        bounds=of_first_input,
        reshapes=True,
        flops=0,
    ),
    OpInfo(
        "ConcatV2 Pack",
        COMPLEX,
        algebra=algebra.MOVES,
        evaluation=MOVES_SIZES,
        bounds=_of_all_parts,
        flops=0,
    ),
    OpInfo(
        "Unpack",
        COMPLEX,
        algebra=algebra.MOVES,
        evaluation=MOVES_SIZES,
        bounds=of_first_input,
        flops=0,
    ),
    OpInfo(
        "ReverseV2 SplitV Transpose",
        COMPLEX,
        algebra=algebra.MOVES,
        evaluation=ARITHMETIC,
        bounds=of_first_input,
        flops=0,
    ),
    OpInfo(
        "Concat Snapshot Split StopGradient",
        COMPLEX,
        algebra=algebra.MOVES,
        evaluation=ARITHMETIC,
        flops=0,
    ),
    OpInfo(
        "Tile",
        COMPLEX,
        algebra=algebra.SPREADS,
        evaluation=ON_CONSTANTS,
        bounds=of_first_input,
        flops=0,
    ),
    OpInfo(
        "BroadcastTo",
        COMPLEX,
        shape_check=_stretches,
        algebra=algebra.SPREADS,
        bounds=of_first_input,
        flops=0,
    ),
    OpInfo(
        "ConjugateTranspose DepthToSpace EnsureShape PadV2 PreventGradient Reverse Roll",
        COMPLEX,
        algebra=algebra.MOVES,
        flops=0,
    ),
    OpInfo("MirrorPad", COMPLEX, shape_check=_mirror_fits, algebra=algebra.MOVES, flops=0),
    OpInfo("MirrorPadGrad", COMPLEX, shape_check=_folds_back),
    OpInfo(
        """BatchToSpace BatchToSpaceND Diag Empty MatrixDiag MatrixDiagPartV3 MatrixDiagV3
        MatrixSetDiagV3 SpaceToBatch SpaceToBatchND SpaceToDepth""",
        REAL,
        flops=0,
    ),
    OpInfo("DiagPart", REAL, shape_check=_is_square, flops=0),
    OpInfo("MatrixDiagPart MatrixDiagPartV2 MatrixDiagV2 MatrixSetDiag MatrixSetDiagV2", REAL),
    OpInfo(
        "MatrixBandPart",
        REAL,
        [guard(_check_band, "XLA accepts a band wider than the matrix")],
        flops=0,
    ),
    OpInfo(
        """XlaBroadcastHelper XlaConcatND XlaPad XlaRemoveDynamicDimensionSize XlaSetBound
        XlaSetDynamicDimensionSize XlaSplitND""",
        UNTESTED,
    ),
)
