"""Keeps a marked group in one cluster, unless a path leaves it and comes back."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from graphkiln.ir.graph import Node


def tie_groups(before: dict[Node, list[Node]], colours: Mapping[Node, int]) -> None:
    """Has all of a group wait for all of its inputs, which puts all of it at one level."""
    unit: dict[Node, Hashable] = {n: c for n, c in colours.items() if n.demanded and n.group}
    if not unit:
        return
    sources: dict[Hashable, list[Hashable]] = defaultdict(list)
    for node, each in before.items():
        sources[unit.get(node, node)] += (unit.get(source, source) for source in each)
    cyclic = _on_cycles(sources)
    starts: dict[Hashable, Node] = defaultdict(lambda: Node("", "start"))
    for node, colour in unit.items():
        if colour not in cyclic:
            outside = [source for source in before[node] if unit.get(source) != colour]
            before.setdefault(starts[colour], []).extend(outside)
            before[node].append(starts[colour])


def _on_cycles(sources: Mapping[Hashable, list[Hashable]]) -> set[Hashable]:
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
    readers = defaultdict(list)
    for reader, each in sources.items():
        for source in each:
            readers[source].append(reader)
    cyclic: set[Hashable] = set()
    for root in reversed(finished):
        component, pending = [], [root]
        while pending:
            if (vertex := pending.pop()) in seen:
                seen.remove(vertex)
                component.append(vertex)
                pending += readers[vertex]
        cyclic.update(component if len(component) > 1 else ())
    return cyclic
