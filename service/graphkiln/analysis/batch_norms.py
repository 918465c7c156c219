"""Which batch norms have to compile together with their gradients, for a GPU.

A training FusedBatchNorm hands its gradient the variance if it was lowered for the CPU device. On
a GPU, TensorFlow's and XLA's kernels hand on the inverse deviation instead, and cuDNN adds scratch
space of its own. So both ends have to be in one cluster, or else both on the host.
"""

from collections.abc import Iterator

from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ops.nn import BATCH_NORM_GRADIENTS, BATCH_NORMS

_FORWARD = frozenset(BATCH_NORMS.split())
_BACKWARD = frozenset(BATCH_NORM_GRADIENTS.split())
_FIRST_PRIVATE = 4
"""Among the op's outputs, and among its gradient's inputs."""


def pairs(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each op with each gradient that reads its reserve space directly."""
    for node in graph.nodes:
        for tensor in _private_inputs(node):
            if _is_private(tensor):
                yield tensor.node, node


def unpaired(graph: Graph) -> set[Node]:
    """The ops and gradients whose reserve space goes to, or comes from, anything else."""
    found = {tensor.node for tensor in graph.results if _is_private(tensor)}
    for node in graph.nodes:
        private = _private_inputs(node)
        if not all(map(_is_private, private)):
            found.add(node)
        found.update(t.node for t in node.inputs if _is_private(t) and t not in private)
    return found


def _is_private(tensor: Tensor) -> bool:
    node, port = tensor
    return port >= _FIRST_PRIVATE and node.op in _FORWARD and node.attr("is_training")


def _private_inputs(node: Node) -> list[Tensor]:
    return node.inputs[_FIRST_PRIVATE:] if node.op in _BACKWARD and node.attr("is_training") else []
