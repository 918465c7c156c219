"""Which ops are worth a cluster."""

from graphkiln.ir.graph import Node

_HEAVY_WORDS = ("MatMul", "Conv", "Einsum", "FFT", "BatchNorm", "Cholesky", "Solve", "Pool")


def is_heavy(node: Node) -> bool:
    """Whether its work dwarfs the cost of calling a cluster."""
    return bool(node.regions) or any(word in node.op for word in _HEAVY_WORDS)
