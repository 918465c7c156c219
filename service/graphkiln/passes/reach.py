"""Follows every edge of a graph, a loop's back edges included."""

from collections.abc import Callable, Iterable

from graphkiln.ir.graph import Graph, Node


def sources_of(node: Node) -> list[Node]:
    return [*(tensor.node for tensor in node.inputs), *node.controls]


def readers_in(graph: Graph) -> dict[Node, list[Node]]:
    """For each node, those that read it or wait for it."""
    readers: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node in graph.nodes:
        for source in sources_of(node):
            readers[source].append(node)
    return readers


def reached(starts: Iterable[Node], neighbours: Callable[[Node], list[Node]]) -> set[Node]:
    """With the starts themselves."""
    pending = list(starts)
    found = set(pending)
    while pending:
        for node in neighbours(pending.pop()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found
