"""Turns random bits into numbers as TensorFlow's kernels do, in random_distributions.h."""

import math

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops import philox
from graphkiln.ops.common import compare, like, number, overwritten, size_of, wide
from graphkiln.ops.records import Stream

_LAYOUTS = {
    dtypes.FLOAT16: (10, 15, dtypes.UINT16),
    dtypes.BFLOAT16: (7, 127, dtypes.UINT16),
    dtypes.FLOAT32: (23, 127, dtypes.UINT32),
    dtypes.FLOAT64: (52, 1023, dtypes.UINT64),
}
"""The bits of the fraction, the exponent of 1.0, and the integer of the same width."""
_SMALLEST_UNIFORM = 1e-7
_TRUNCATION = 2
_WORDS_KEPT_FOR_A_SAMPLE = 256
_CANDIDATES = 20
"""For a group of up to four truncated samples. Too few pass about once in 10^19 groups."""


def full_integers(build: Builder, node: Node, stream: Stream) -> Tensor:
    return _as(build, _unsigned(build, node, stream), node.dtypes[0])


def bounded_integers(build: Builder, node: Node, stream: Stream) -> Tensor:
    drawn = _unsigned(build, node, stream)
    low, high = (_as(build, each, drawn.dtype) for each in node.inputs[-2:])
    # A guard raises for an empty range, unless nothing is drawn.
    span = build.op("Sub", high, low)
    span = overwritten(build, span, compare(build, "Equal", span, 0), 1)
    return _as(build, build.op("AddV2", low, build.op("FloorMod", drawn, span)), node.dtypes[0])


def uniform(build: Builder, node: Node, stream: Stream) -> Tensor:
    return _uniform(build, stream, node.inputs[0], node.dtypes[0])


def normal(build: Builder, node: Node, stream: Stream) -> Tensor:
    shape = _shape(build, _row_count(build, node, 2), 2)
    return _cut(build, node, _box_muller(build, _uniform(build, stream, shape, _computed_in(node))))


def truncated_normal(build: Builder, node: Node, stream: Stream) -> Tensor:
    """Each group of results has a stretch of the stream, and takes its first normals that pass."""
    dtype = _computed_in(node)
    size = 2 if dtype == dtypes.FLOAT64 else 4
    groups = _row_count(build, node, size)
    stride = size * _WORDS_KEPT_FOR_A_SAMPLE // philox.BLOCK_WORDS
    starts = build.op("Range", number(build, 0), groups, number(build, 1))
    starts = build.op("ExpandDims", compare(build, "Mul", starts, stride), number(build, 1))
    offsets = build.op("AddV2", starts, number(build, list(range(_CANDIDATES // size))))
    bits = philox.blocks_at(build, stream, _as(build, offsets, dtypes.UINT64))
    if dtype == dtypes.FLOAT64:
        bits = build.op("Reshape", bits, _shape(build, groups, _CANDIDATES, 2))
        bits = build.op("Bitcast", bits, type=dtypes.UINT64)
    pairs = build.op("Reshape", bits, _shape(build, groups, _CANDIDATES // 2, 2))
    normals = _box_muller(build, _fraction(build, pairs, dtype))
    normals = build.op("Reshape", normals, _shape(build, groups, 1, _CANDIDATES))
    passes = compare(build, "Less", build.op("Abs", normals), _TRUNCATION)
    last = number(build, -1)
    ranks = build.op("Cumsum", build.op("Cast", passes, DstT=dtypes.INT32), last)
    wanted = build.const([[each + 1] for each in range(size)], dtypes.INT32)
    chosen = build.op("LogicalAnd", passes, build.op("Equal", ranks, wanted))
    kept = build.op("SelectV2", chosen, normals, like(build, normals, 0))
    return _cut(build, node, build.op("Sum", kept, last))


def categorical(build: Builder, node: Node, stream: Stream) -> Tensor:
    """As the CPU kernel does on one thread. A logit that is not finite is never drawn."""
    logits, last = build.op("Cast", node.inputs[0], DstT=dtypes.FLOAT64), number(build, -1)
    is_finite = build.op("IsFinite", logits)
    finite = build.op("SelectV2", is_finite, logits, like(build, logits, -math.inf))
    shifted = build.op("Sub", finite, build.op("Max", finite, last, keep_dims=True))
    weights = build.op("SelectV2", is_finite, build.op("Exp", shifted), like(build, logits, 0))
    sums = build.op("Cumsum", weights, last)
    shape = build.op("Pack", [size_of(build, logits, 0), wide(build, node.inputs[1])])
    fractions = _uniform(build, stream, shape, dtypes.FLOAT64)
    targets = build.op("Mul", fractions, build.op("Max", sums, last, keep_dims=True))
    passed = build.op(
        "LessEqual",
        build.op("ExpandDims", sums, number(build, 1)),
        build.op("ExpandDims", targets, last),
    )
    return build.op("Sum", build.op("Cast", passed, DstT=node.dtypes[0]), last)


def _unsigned(build: Builder, node: Node, stream: Stream) -> Tensor:
    is_wide = node.dtypes[0] in (dtypes.INT64, dtypes.UINT64)
    return philox.words(build, stream, node.inputs[0], dtypes.UINT64 if is_wide else dtypes.UINT32)


def _as(build: Builder, tensor: Tensor, dtype: int) -> Tensor:
    """Between integers of one width it keeps the bits, and has no limit on rank."""
    return tensor if tensor.dtype == dtype else build.op("Cast", tensor, DstT=dtype)


def _uniform(build: Builder, stream: Stream, shape: Tensor, dtype: int) -> Tensor:
    word = dtypes.UINT64 if dtype == dtypes.FLOAT64 else dtypes.UINT32
    return _fraction(build, philox.words(build, stream, shape, word), dtype)


def _fraction(build: Builder, bits: Tensor, dtype: int) -> Tensor:
    """The low bits become the fraction of a number in [1, 2), from which 1 is taken."""
    width, exponent, integer = _LAYOUTS[dtype]
    if dtype == dtypes.FLOAT64:  # The earlier word is the high half.
        halves = (compare(build, each, bits, 32) for each in ("LeftShift", "RightShift"))
        bits = build.op("BitwiseOr", *halves)
    bits = compare(build, "BitwiseAnd", bits, 2**width - 1)
    bits = _as(build, compare(build, "BitwiseOr", bits, exponent << width), integer)
    return compare(build, "Sub", build.op("Bitcast", bits, type=dtype), 1)


def _computed_in(node: Node) -> int:
    return dtypes.FLOAT64 if node.dtypes[0] == dtypes.FLOAT64 else dtypes.FLOAT32


def _box_muller(build: Builder, pairs: Tensor) -> Tensor:
    first, second = build.node("Unpack", pairs, num=2, axis=-1).outputs
    logarithm = build.op("Log", compare(build, "Maximum", first, _SMALLEST_UNIFORM))
    radius = build.op("Sqrt", compare(build, "Mul", logarithm, -2))
    angle = compare(build, "Mul", second, 2 * math.pi)
    sides = [build.op("Mul", build.op(each, angle), radius) for each in ("Sin", "Cos")]
    return build.op("Pack", sides, axis=-1)


def sample_count(build: Builder, node: Node) -> Tensor:
    return build.op("Prod", wide(build, node.inputs[0]), number(build, 0))


def _row_count(build: Builder, node: Node, size: int) -> Tensor:
    return compare(
        build, "FloorDiv", compare(build, "AddV2", sample_count(build, node), size - 1), size
    )


def _shape(build: Builder, first: Tensor, *rest: int) -> Tensor:
    return build.op("Pack", [first, *(number(build, each) for each in rest)])


def _cut(build: Builder, node: Node, drawn: Tensor) -> Tensor:
    """The first of the numbers, in the op's shape and type."""
    flat = build.op("Reshape", drawn, number(build, [-1]))
    enough = build.op("Slice", flat, number(build, [0]), _shape(build, sample_count(build, node)))
    return _as(build, build.op("Reshape", enough, node.inputs[0]), node.dtypes[0])
