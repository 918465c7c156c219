"""Keeps a marked group in one cluster, unless a path leaves it and comes back."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from graphkiln.ir.graph import Node
from graphkiln.ir.traversal import on_cycles


def tie_groups(before: dict[Node, list[Node]], colours: Mapping[Node, int]) -> None:
    """Has all of a group wait for all of its inputs, which puts all of it at one level."""
    unit: dict[Node, Hashable] = {n: c for n, c in colours.items() if n.demanded and n.group}
    if not unit:
        return
    sources: dict[Hashable, list[Hashable]] = defaultdict(list)
    for node, each in before.items():
        sources[unit.get(node, node)] += (unit.get(source, source) for source in each)
    cyclic = on_cycles(sources)
    starts: dict[Hashable, Node] = defaultdict(lambda: Node("", "start"))
    for node, colour in unit.items():
        if colour not in cyclic:
            outside = [source for source in before[node] if unit.get(source) != colour]
            before.setdefault(starts[colour], []).extend(outside)
            before[node].append(starts[colour])
