"""A depthwise convolution as a sum of shifted images, which XLA fuses into one loop on a CPU.

XLA's own code for the op is several times slower than TensorFlow's kernel, and this is faster.
"""

import functools
import itertools

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops.common import is_large, number
from graphkiln.ops.records import Inputs

_LARGEST_WINDOW = 49


def can_be_summed(node: Node, inputs: Inputs) -> bool:
    images, weights = (each.shape or () for each in inputs)
    return (
        all(each.is_certain and each.dtype in (dtypes.FLOAT32, dtypes.FLOAT64) for each in inputs)
        and is_large(node, inputs)
        and len(images) == len(weights) == 4
        and weights[2:] == (images[3], 1)
        and 0 < weights[0] * weights[1] <= _LARGEST_WINDOW
        and node.attr("padding") != b"EXPLICIT"
        and set(node.attr("dilations")) == {1}
        # TensorFlow's kernel raises on any other strides.
        and node.attr("strides") == (1, *[node.attr("strides")[1]] * 2, 1)
    )


def summed(build: Builder, node: Node) -> list[Tensor]:
    images, weights = node.inputs
    given, window, wanted = (build.facts(e).shape or () for e in (images, weights, Tensor(node)))
    if 0 in wanted:
        return node.outputs
    stride = node.attr("strides")[1]
    spans = [(size - 1) * stride + 1 for size in wanted[1:3]]
    missing = [max(0, spans[axis] + window[axis] - 1 - given[axis + 1]) for axis in (0, 1)]
    paddings = [(0, 0), *((each // 2, each - each // 2) for each in missing), (0, 0)]
    padded = build.op("Pad", images, build.const(paddings, dtypes.INT64))
    strides = number(build, [1, stride, stride])
    flat = build.op("Reshape", weights, number(build, [-1, window[2]]))
    taps = build.node("Unpack", flat, num=window[0] * window[1]).outputs
    terms = []
    for (row, column), tap in zip(itertools.product(*map(range, window[:2])), taps, strict=True):
        begin, end = [0, row, column], [given[0], row + spans[0], column + spans[1]]
        shifted = build.op(
            "StridedSlice", padded, number(build, begin), number(build, end), strides
        )
        terms.append(build.op("Mul", shifted, tap))
    return [functools.reduce(lambda total, term: build.op("AddV2", total, term), terms)]
