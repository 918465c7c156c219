"""Which ops are worth a cluster."""

import math
from collections.abc import Sequence

from graphkiln.analysis.facts import Facts
from graphkiln.ir.graph import Node

_HEAVY_WORDS = ("MatMul", "Conv", "Einsum", "FFT", "BatchNorm", "Cholesky", "Solve", "Pool")

# benchmarks/op_kinds.py measures these. Only a clear loss is worth splitting a cluster for.
_SLOWER_ON_CPU = frozenset(
    {
        *("DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropFilter"),
        *("DepthwiseConv2dNativeBackpropInput", "Conv3D", "Conv3DBackpropFilterV2"),
        *("Conv3DBackpropInputV2", "Cholesky"),
    }
)
_FEWEST_CHANNELS = 8
_FEWEST_ELEMENTS = 16_384
"""Below this, any kernel is quick, and the split would cost more than it saves."""


def is_heavy(node: Node) -> bool:
    """Whether its work dwarfs the cost of calling a cluster."""
    return bool(node.regions) or any(word in node.op for word in _HEAVY_WORDS)


def is_slower_on_cpu(node: Node, inputs: Sequence[Facts]) -> bool:
    """Whether XLA's CPU code for it is clearly slower than TensorFlow's kernel."""
    if node.op == "Conv2D":
        kernel = inputs[1].shape
        if kernel is None or not 0 < kernel[2] < _FEWEST_CHANNELS:
            return False
    elif node.op not in _SLOWER_ON_CPU:
        return False
    # TensorFlow's CPU kernels take no other layout.
    if node.attr("data_format", b"NHWC") not in (b"NHWC", b"NDHWC"):
        return False
    return any(
        not each.is_static or math.prod(each.shape or ()) >= _FEWEST_ELEMENTS for each in inputs
    )
