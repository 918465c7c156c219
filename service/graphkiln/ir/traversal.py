"""Ways to walk a graph: into its nested bodies, and along its edges."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from graphkiln.ir.graph import Graph, Node

T = TypeVar("T", bound=Hashable)


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The graph's own, and then those of each body nested in it."""
    for each in graph.walk():
        yield from each.nodes


def innermost_first(graph: Graph) -> Iterator[Graph]:
    """Each body before the graph that holds it, so the caller may edit each as it comes."""
    for node in graph.nodes:
        if node.regions:
            for body in node.bodies:
                yield from innermost_first(body)
    yield graph


def nested_nodes(node: Node) -> Iterator[Node]:
    """The node itself or, if it has bodies, the ordinary ops in them."""
    if not node.regions:
        yield node
    for body in node.bodies:
        for inner in body.nodes:
            yield from nested_nodes(inner)


def sources_of(node: Node) -> list[Node]:
    """What it reads or waits for. Unlike its predecessors, they include a loop's back edge."""
    return [*(tensor.node for tensor in node.inputs), *node.controls]


def producers_of(node: Node) -> list[Node]:
    return [tensor.node for tensor in node.inputs]


def readers(nodes: Iterable[T], sources: Callable[[T], Iterable[T]]) -> defaultdict[T, list[T]]:
    """Turns the edges round: for each source, the nodes that have it, once for each edge."""
    found = defaultdict(list)
    for node in nodes:
        for source in sources(node):
            found[source].append(node)
    return found


def reached(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """An ordered set that begins with the starts."""
    found = dict.fromkeys(starts)
    pending = list(found)
    while pending:
        for node in neighbours(pending.pop()):
            if node not in found:
                found[node] = None
                pending.append(node)
    return found


def connected(ties: Iterable[tuple[Node, Node]]) -> list[list[Node]]:
    """The sets of nodes that the ties join, directly or through others."""
    neighbours: dict[Node, list[Node]] = {}
    for one, other in ties:
        neighbours.setdefault(one, []).append(other)
        neighbours.setdefault(other, []).append(one)
    groups = []
    for start in list(neighbours):
        group, pending = [], [start]
        while pending:
            node = pending.pop()
            if node in neighbours:
                group.append(node)
                pending += neighbours.pop(node)
        if group:
            groups.append(group)
    return groups


def on_cycles(sources: Mapping[Hashable, list[Hashable]]) -> set[Hashable]:
    """The vertices of the strongly connected components that have several, by Kosaraju's method."""
    finished = []
    seen = set()
    stack: list[tuple[Hashable, Iterator[Hashable]]] = [(None, iter(sources))]
    while stack:
        vertex = next((each for each in stack[-1][1] if each not in seen), None)
        if vertex is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(vertex)
            stack.append((vertex, iter(sources[vertex])))
    after = readers(sources, sources.__getitem__)
    cyclic: set[Hashable] = set()
    for root in reversed(finished):
        if root in seen:
            component = reached([root], lambda vertex: seen.intersection(after[vertex]))
            seen.difference_update(component)
            cyclic.update(component if len(component) > 1 else ())
    return cyclic
