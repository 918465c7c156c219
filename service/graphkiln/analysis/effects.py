"""Which nodes act on the world, and which of them a node comes after."""

from collections.abc import Iterable

from graphkiln.ir import kinds
from graphkiln.ir.builder import Anchor
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.traversal import nested_nodes
from graphkiln.ops import registry

_WIDEST_FRONTIER = 16


def has_effect(node: Node) -> bool:
    if node.regions:
        return any(map(has_effect, nested_nodes(node)))
    return node.acts


def is_check(node: Node) -> bool:
    return any(inner.op in kinds.CHECKS for inner in nested_nodes(node))


def is_update(node: Node) -> bool:
    return any(map(registry.writes_variable, nested_nodes(node)))


class Frontiers:
    """For each node, the nearest effects and control flow among its ancestors.

    A new node that waits for a node's frontier runs in the same frame, in the same branches and
    after the same effects as that node, without waiting for the math in between.
    """

    def __init__(self, graph: Graph) -> None:
        self._fed = graph.feeds
        self._after: dict[Node, tuple[Anchor, ...]] = {}
        for node in graph.nodes:
            if node.op in kinds.DATAFLOW_CONTROL or has_effect(node):
                self._after[node] = (node,)
            elif anchors := self.before(node):
                self._after[node] = anchors if len(anchors) <= _WIDEST_FRONTIER else (node,)

    def before(self, node: Node) -> tuple[Anchor, ...]:
        if not self._after:
            return ()
        parts = [*map(self.at, node.inputs), *(self._after.get(n, ()) for n in node.controls)]
        return _union(parts)

    def at(self, tensor: Tensor) -> tuple[Anchor, ...]:
        if tensor in self._fed:
            return ()
        return (tensor,) if tensor.node.op in kinds.SWITCHES else self._after.get(tensor.node, ())


def _union(parts: Iterable[tuple[Anchor, ...]]) -> tuple[Anchor, ...]:
    filled = [part for part in parts if part]
    if len(filled) == 1:
        return filled[0]
    return tuple(dict.fromkeys(anchor for part in filled for anchor in part))
