"""Ops that read shapes, fill tensors, or move their elements without looking at them."""

import functools

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Bounds, hull, type_range
from graphkiln.ir.graph import Node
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


OPS = (
    OpInfo("Rank Shape ShapeN Size", COMPLEX, bounds=any_size, reads_only_shapes=True, flops=0),
    OpInfo("BroadcastArgs BroadcastGradientArgs", REAL, evaluation=NEVER_GROWS),
    OpInfo("ConcatOffset", REAL, evaluation=ON_CONSTANTS),
    OpInfo("DataFormatDimMap DataFormatVecPermute LinSpace", REAL),
    OpInfo("Range", REAL, evaluation=ON_CONSTANTS, bounds=_of_range),
    OpInfo("Fill OnesLike Pad ZerosLike", COMPLEX, evaluation=ON_CONSTANTS, flops=0),
    OpInfo(
        "Reshape", COMPLEX, evaluation=MOVES_SIZES, bounds=of_first_input, reshapes=True, flops=0
    ),
    OpInfo(
        "ExpandDims Squeeze",
        COMPLEX,
        evaluation=ARITHMETIC,
        bounds=of_first_input,
        reshapes=True,
        flops=0,
    ),
    OpInfo("ConcatV2 Pack", COMPLEX, evaluation=MOVES_SIZES, bounds=_of_all_parts, flops=0),
    OpInfo("Unpack", COMPLEX, evaluation=MOVES_SIZES, bounds=of_first_input, flops=0),
    OpInfo(
        "ReverseV2 SplitV Transpose", COMPLEX, evaluation=ARITHMETIC, bounds=of_first_input, flops=0
    ),
    OpInfo("Concat Snapshot Split StopGradient", COMPLEX, evaluation=ARITHMETIC, flops=0),
    OpInfo("Tile", COMPLEX, evaluation=ON_CONSTANTS, bounds=of_first_input, flops=0),
    OpInfo("BroadcastTo", COMPLEX, bounds=of_first_input, flops=0),
    OpInfo(
        "ConjugateTranspose DepthToSpace EnsureShape MirrorPad PadV2 PreventGradient Reverse Roll",
        COMPLEX,
        flops=0,
    ),
    OpInfo("MirrorPadGrad", COMPLEX),
    OpInfo(
        """BatchToSpace BatchToSpaceND Diag DiagPart Empty MatrixDiag MatrixDiagPartV3
        MatrixDiagV3 MatrixSetDiagV3 SpaceToBatch SpaceToBatchND SpaceToDepth""",
        REAL,
        flops=0,
    ),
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
