"""Matrix products, decompositions and Fourier transforms."""

import math
from collections.abc import Iterator

from graphkiln.ir import attrs
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops import algebra
from graphkiln.ops.common import floats, is_large, known_size
from graphkiln.ops.records import (
    COMPLEX,
    OTHER_NAN,
    REAL,
    UNTESTED,
    FlopCount,
    Inputs,
    OpInfo,
    host,
    repair,
)
from graphkiln.ops.sizes import Holds, Size, Sizes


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


def _matrices_fit(sizes: Sizes) -> Iterator[Holds]:
    """XLA sums each side alone over sizes that differ."""
    node, left, right = sizes.node, sizes.of(0), sizes.of(1)
    if min(len(left), len(right)) >= 2:
        inner = left[-2 if node.attr("adj_x") else -1], right[-1 if node.attr("adj_y") else -2]
        yield from sizes.same(inner[:1], inner[1:])
        if node.op == "BatchMatMul":
            yield from sizes.same(left[:-2], right[:-2])
        else:
            yield from sizes.broadcast(left[:-2], right[:-2], both=True)


def _absorb_transposes(build: Builder, node: Node) -> list[Tensor]:
    """Beside a single row, XLA would copy the matrix each time, as for a tied embedding."""
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    for position, flag in enumerate(flags):
        source = node.inputs[position].node
        order = build.facts(source.inputs[1]) if source.op == "Transpose" else None
        if order and order.proven and order.value and order.value.array.tolist() == [1, 0]:
            node.inputs[position] = source.inputs[0]
            node.attrs = {**node.attrs, flag: attrs.encode("bool", not node.attr(flag))}
    return node.outputs


def _labels_fit(sizes: Sizes) -> Iterator[Holds]:
    terms = sizes.node.attr("equation").partition(b"->")[0].split(b",")
    first: dict[int, Size] = {}
    batches = []
    for position, term in enumerate(terms[: len(sizes.node.inputs)]):
        shape, (front, _, back) = sizes.of(position), term.partition(b"...")
        end = len(shape) - len(back)
        batches.append(shape[len(front) : end])
        for label, size in zip(front + back, shape[: len(front)] + shape[end:], strict=False):
            if label in first:
                yield from sizes.same([first[label]], [size])
            first[label] = size
    yield from sizes.broadcast(batches[0], batches[-1], both=True) if len(batches) > 1 else ()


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
    OpInfo(
        "BatchMatMul BatchMatMulV2 BatchMatMulV3",
        COMPLEX,
        shape_check=_matrices_fit,
        algebra=algebra.CONTRACTION,
        heavy=True,
        faster_on_cpu=repair(_absorb_transposes, "", floats),
        flops=_product,
    ),
    OpInfo(
        "MatMul",
        COMPLEX,
        algebra=algebra.CONTRACTION,
        heavy=True,
        faster_on_cpu=repair(_absorb_transposes, "", floats),
        flops=_product,
    ),
    OpInfo("SparseMatMul", REAL, heavy=True, flops=_product),
    OpInfo(
        "Einsum",
        COMPLEX,
        shape_check=_labels_fit,
        algebra=algebra.CONTRACTION,
        heavy=True,
        flops=_einsum,
    ),
    OpInfo("Cross", REAL),
    OpInfo("Cholesky", REAL, heavy=True, slower_on_cpu=is_large, flops=_cubic(1 / 3)),
    OpInfo(
        "LogMatrixDeterminant MatrixDeterminant",
        UNTESTED,
        [host("XLA squares the entries, which can overflow or vanish")],
        flops=_cubic(2 / 3),
    ),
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
