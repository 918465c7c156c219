"""Estimates one op's arithmetic from its shapes. A product and a sum count as two operations."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from graphkiln import dtypes
from graphkiln.analysis.facts import Facts
from graphkiln.ir import kinds
from graphkiln.ir.graph import Node

_T = TypeVar("_T")
_Tensors = Sequence[Facts]
_Rule = Callable[[Node, _Tensors, _Tensors], float]

_MOVING = """
    Assert Assign AssignVariableOp BatchToSpace BatchToSpaceND Bitcast BroadcastTo Cast Concat
    ConcatV2 ConjugateTranspose DepthToSpace Diag DiagPart DynamicPartition DynamicStitch Empty
    EnsureShape ExpandDims ExtractImagePatches Fill Gather GatherNd GatherV2 MatrixBandPart
    MatrixDiag MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3 MirrorPad OneHot OnesLike Pack Pad
    PadV2 ParallelDynamicStitch PreventGradient Print Rank Reshape ResizeNearestNeighbor
    ResourceGather ResourceGatherNd ResourceScatterNdUpdate ResourceScatterUpdate
    ResourceStridedSliceAssign RestoreV2 Reverse ReverseSequence ReverseV2 Roll SaveV2 ScatterUpdate
    Shape ShapeN Size Slice Snapshot SpaceToBatch SpaceToBatchND SpaceToDepth SparseToDense Split
    SplitV Squeeze StopGradient StridedSlice StridedSliceGrad TensorScatterUpdate
    TensorStridedSliceUpdate Tile Transpose Unpack ZerosLike
    """
_FREE = kinds.PLUMBING | kinds.DATAFLOW_CONTROL | set(_MOVING.split())
_CONTAINERS = ("TensorList", "TensorArray", "Stack", "Queue", "Iterator", "Optional", "LookupTable")
_INEXACT = dtypes.FLOATS | dtypes.COMPLEX


def estimate(node: Node, inputs: _Tensors, outputs: _Tensors) -> tuple[float, bool]:
    """The operations of one run, and whether the shapes were all known. An unknown size is 1."""
    if node.op in _FREE or node.regions or node.op.startswith(_CONTAINERS):
        return 0.0, True
    numbers = [each for each in (*inputs, *outputs) if each.dtype in _INEXACT]
    if not numbers or dtypes.STRING in node.dtypes:
        return 0.0, True
    sized = all(each.is_static for each in numbers)
    if node.op in _RULES and node.registered:
        return _RULES[node.op](node, inputs, outputs), sized
    passes = _PASSES.get(node.op, _UPDATE_PASSES if "Apply" in node.op else 1)
    return passes * max(map(elements, numbers)), sized


def elements(facts: Facts) -> float:
    return math.prod(map(abs, facts.shape or ()), start=1.0)


def _size(facts: Facts, axis: int) -> int:
    shape = facts.shape or ()
    return abs(shape[axis]) if -len(shape) <= axis < len(shape) else 1


def _product(node: Node, inputs: _Tensors, outputs: _Tensors) -> float:
    left = _size(inputs[0], -2 if node.attr("transpose_a") or node.attr("adj_x") else -1)
    right = _size(inputs[1], -1 if node.attr("transpose_b") or node.attr("adj_y") else -2)
    return 2 * elements(outputs[0]) * max(left, right)


def _einsum(node: Node, inputs: _Tensors, outputs: _Tensors) -> float:
    terms, _, result = node.attr("equation").partition(b"->")
    summed: dict[int, int] = {}
    for term, facts in zip(terms.split(b","), inputs, strict=False):
        front, _, back = term.partition(b"...")
        for axis, label in (*enumerate(front), *enumerate(back, -len(back))):
            if label not in result:
                summed[label] = max(summed.get(label, 1), _size(facts, axis))
    each = math.prod(summed.values(), start=1.0) * len(inputs) if summed else len(inputs) - 1
    return elements(outputs[0]) * each


def _convolution(kernel: int, result: int, depthwise: bool = False) -> _Rule:
    """The positions, among the inputs and then the outputs, of the forward op's tensors."""

    def rule(node: Node, inputs: _Tensors, outputs: _Tensors) -> float:
        tensors = (*inputs, *outputs)
        channels = _size(tensors[kernel], -1) * (_size(tensors[kernel], -2) if depthwise else 1)
        return 2 * elements(tensors[result]) * elements(tensors[kernel]) / max(channels, 1)

    return rule


def _pooling(result: int) -> _Rule:
    def rule(node: Node, inputs: _Tensors, outputs: _Tensors) -> float:
        window = math.prod(map(abs, node.attr("ksize")[:5]), start=1.0)
        return elements((*inputs, *outputs)[result]) * window

    return rule


def _sum(node: Node, inputs: _Tensors, outputs: _Tensors) -> float:
    return elements(outputs[0]) * (len(inputs) - 1)


def _fourier(node: Node, inputs: _Tensors, outputs: _Tensors) -> float:
    signal = max(inputs[0], outputs[0], key=elements)
    rank = int(node.op[-2]) if node.op.endswith("D") else 1
    length = math.prod(_size(signal, -1 - axis) for axis in range(rank))
    return (2.5 if "RFFT" in node.op else 5) * elements(signal) * math.log2(max(length, 2))


def _cubic(factor: float) -> _Rule:
    def rule(node: Node, inputs: _Tensors, outputs: _Tensors) -> float:
        return factor * elements(inputs[0]) * min(_size(inputs[0], -1), _size(inputs[0], -2))

    return rule


def _solve(node: Node, inputs: _Tensors, outputs: _Tensors) -> float:
    substitution = elements(outputs[0]) * _size(inputs[0], -1)
    if node.op == "MatrixTriangularSolve":
        return substitution
    return 2 * substitution + _cubic(2 / 3)(node, inputs, outputs)


def _for_each(*rows: tuple[str, _T]) -> dict[str, _T]:
    return {op: value for ops, value in rows for op in ops.split()}


_RULES: dict[str, _Rule] = _for_each(
    ("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 SparseMatMul", _product),
    ("Einsum", _einsum),
    ("Conv Conv2D Conv3D", _convolution(1, 2)),
    ("Conv2DBackpropInput Conv3DBackpropInputV2", _convolution(1, 2)),
    ("Conv2DBackpropFilter Conv3DBackpropFilterV2", _convolution(3, 2)),
    ("DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput", _convolution(1, 2, True)),
    ("DepthwiseConv2dNativeBackpropFilter", _convolution(3, 2, True)),
    ("AvgPool AvgPool3D AvgPoolGrad AvgPool3DGrad MaxPool MaxPool3D", _pooling(1)),
    ("MaxPoolGrad MaxPool3DGrad", _pooling(2)),
    ("AddN", _sum),
    ("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D", _fourier),
    ("Cholesky", _cubic(1 / 3)),
    ("LogMatrixDeterminant Lu MatrixDeterminant", _cubic(2 / 3)),
    ("MatrixInverse Qr", _cubic(2)),
    ("SelfAdjointEigV2 Svd", _cubic(10)),
    ("MatrixSolve MatrixTriangularSolve", _solve),
)
_PASSES: dict[str, int] = _for_each(
    ("ApplyGradientDescent L2Loss ResourceApplyGradientDescent SquaredDifference", 2),
    ("LogSoftmax Softmax", 5),
    ("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits", 8),
    ("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", 5),
    ("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3", 8),
    ("ResizeBilinear ResizeBilinearGrad", 8),
    ("ResizeBicubic ResizeBicubicGrad", 32),
)
"""Operations for each element of the largest tensor, where that is not about one."""
_UPDATE_PASSES = 5
