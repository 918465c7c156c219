"""Matrix products, decompositions and Fourier transforms."""

import math

from graphkiln.ir.graph import Node
from graphkiln.ops.common import is_large, known_size
from graphkiln.ops.records import (
    COMPLEX,
    OTHER_NAN,
    REAL,
    UNTESTED,
    FlopCount,
    Inputs,
    OpInfo,
    host,
)


def _product(node: Node, inputs: Inputs, outputs: Inputs) -> float:
    left = known_size(inputs[0], -2 if node.attr("transpose_a") or node.attr("adj_x") else -1)
    right = known_size(inputs[1], -1 if node.attr("transpose_b") or node.attr("adj_y") else -2)
    return 2 * outputs[0].element_count * max(left, right)


def _einsum(node: Node, inputs: Inputs, outputs: Inputs) -> float:
    terms, _, result = node.attr("equation").partition(b"->")
    summed: dict[int, int] = {}
    for term, facts in zip(terms.split(b","), inputs, strict=False):
        front, _, back = term.partition(b"...")
        for axis, label in (*enumerate(front), *enumerate(back, -len(back))):
            if label not in result:
                summed[label] = max(summed.get(label, 1), known_size(facts, axis))
    each = math.prod(summed.values(), start=1.0) * len(inputs) if summed else len(inputs) - 1
    return outputs[0].element_count * each


def _cubic(factor: float) -> FlopCount:
    def count(node: Node, inputs: Inputs, outputs: Inputs) -> float:
        side = min(known_size(inputs[0], -1), known_size(inputs[0], -2))
        return factor * inputs[0].element_count * side

    return count


def _substitution(node: Node, inputs: Inputs, outputs: Inputs) -> float:
    return outputs[0].element_count * known_size(inputs[0], -1)


def _solve(node: Node, inputs: Inputs, outputs: Inputs) -> float:
    return 2 * _substitution(node, inputs, outputs) + _cubic(2 / 3)(node, inputs, outputs)


def _fourier(names: str, rank: int, factor: float) -> OpInfo:
    def count(node: Node, inputs: Inputs, outputs: Inputs) -> float:
        signal = max(inputs[0], outputs[0], key=lambda each: each.element_count)
        length = math.prod(known_size(signal, -1 - axis) for axis in range(rank))
        return factor * signal.element_count * math.log2(max(length, 2))

    return OpInfo(names, COMPLEX, heavy=True, flops=count)


_SINGULAR = host("XLA does not raise on a singular matrix")

OPS = (
    OpInfo("BatchMatMul BatchMatMulV2 BatchMatMulV3 MatMul", COMPLEX, heavy=True, flops=_product),
    OpInfo("SparseMatMul", REAL, heavy=True, flops=_product),
    OpInfo("Einsum", COMPLEX, heavy=True, flops=_einsum),
    OpInfo("Cross", REAL),
    OpInfo("Cholesky", REAL, heavy=True, slower_on_cpu=is_large, flops=_cubic(1 / 3)),
    OpInfo("LogMatrixDeterminant MatrixDeterminant", REAL, flops=_cubic(2 / 3)),
    OpInfo("Lu", flops=_cubic(2 / 3)),
    OpInfo("Qr", UNTESTED, flops=_cubic(2)),
    OpInfo("MatrixInverse", UNTESTED, [_SINGULAR], flops=_cubic(2)),
    OpInfo("MatrixSolve", UNTESTED, [_SINGULAR], heavy=True, flops=_solve),
    OpInfo("MatrixTriangularSolve", UNTESTED, [host(OTHER_NAN)], heavy=True, flops=_substitution),
    OpInfo(
        "SelfAdjointEigV2 Svd",
        UNTESTED,
        [host("XLA gives the vectors other signs")],
        flops=_cubic(10),
    ),
    OpInfo("TridiagonalMatMul TridiagonalSolve XlaEinsum", UNTESTED, heavy=True),
    OpInfo("UniformQuantizedDot XlaDot XlaDotV2 XlaSelfAdjointEig XlaSvd", UNTESTED),
    _fourier("FFT IFFT", 1, 5),
    _fourier("FFT2D IFFT2D", 2, 5),
    _fourier("FFT3D IFFT3D", 3, 5),
    _fourier("RFFT IRFFT", 1, 2.5),
    _fourier("RFFT2D IRFFT2D", 2, 2.5),
    _fourier("RFFT3D IRFFT3D", 3, 2.5),
)
