"""Groups compilable nodes into as few clusters as their dependencies allow, in linear time.

Each node that may be compiled has a colour; only equal colours may share a cluster. It also gets
a level, which rises along any path that leaves a colour or passes through the host. A cluster is
one colour at one level, so clusters cannot form a cycle, and a graph of one colour has exactly as
many as its worst path needs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from graphkiln import dtypes
from graphkiln.analysis.deadness import Liveness
from graphkiln.errors import InvalidInput
from graphkiln.ir import kinds
from graphkiln.ir.graph import Graph, Node, in_dependency_order
from graphkiln.ir.traversal import producers_of, readers
from graphkiln.ops import registry
from graphkiln.passes.cluster.marked_groups import tie_groups

_HOST = -1
_FOLLOWERS = kinds.IDENTITIES | {"Const", "NoOp", "ReadVariableOp"}
_HEAVY_WEIGHT = 100

_Place = tuple[int, int]
"""A level and a colour."""
_Edges = Mapping[Node, Sequence[Node]]


def partition(
    graph: Graph,
    colours: Mapping[Node, int],
    live: Mapping[Node, Liveness],
    bundles: Iterable[Sequence[Node]],
) -> list[list[Node]] | None:
    """Returns the clusters in graph order, or None if a loop feeds itself from its own exit.

    Each bundle is kept in one cluster if that is possible.
    """
    before = _predecessors(graph, live)
    tie_groups(before, colours)
    try:
        order = in_dependency_order(list(before), before.__getitem__)
    except InvalidInput:
        return None
    after = readers(order, before.__getitem__)
    working = {node for node in colours if not _follows(node)}

    earliest = _levels(order, before, colours, working, {})
    wanted: dict[Node, int] = {}
    if any(earliest[node][0] for node in working):
        from_end = _levels(order[::-1], after, colours, working, {})
        wanted = _gathered(earliest, from_end, colours, working)
        places = _levels(order, before, colours, working, wanted)
        for bundle in bundles:
            wanted.update(dict.fromkeys(bundle, max(places[node][0] for node in bundle)))
    places = _levels(order, before, colours, working, wanted) if wanted else earliest

    members = _with_followers(graph, order, after, colours, working, places)
    clusters: dict[_Place, list[Node]] = {}
    for node in graph.nodes:
        if node in members:
            clusters.setdefault(members[node], []).append(node)
    return list(clusters.values())


def _follows(node: Node) -> bool:
    """Whether the node does no work, and so should go wherever suits its neighbours."""
    return node.op in _FOLLOWERS and dtypes.VARIANT not in node.dtypes


def _predecessors(graph: Graph, live: Mapping[Node, Liveness]) -> dict[Node, list[Node]]:
    """Through its back edges, each exit of a TensorFlow 1 loop depends on all its entrances."""
    before = {node: node.predecessors() for node in graph.nodes}
    loops: dict[tuple[bytes, ...], Node] = defaultdict(lambda: Node("", "loop"))
    for node in graph.nodes if live else ():
        if node.op in kinds.ENTERS:
            before.setdefault(loops[live[node].frame], []).append(node)
        elif node.op in kinds.EXITS and live[node.inputs[0].node].frame in loops:
            before[node].append(loops[live[node.inputs[0].node].frame])
    return before


def _levels(
    order: Sequence[Node],
    before: _Edges,
    colours: Mapping[Node, int],
    working: set[Node],
    wanted: Mapping[Node, int],
) -> dict[Node, _Place]:
    """For a working node, its place. For another, the last place that it comes straight from."""
    places: dict[Node, _Place] = {}
    for node in order:
        level, last = 0, _HOST
        for source in before[node]:
            source_level, source_last = places[source]
            if source_level > level or (source_level == level and last == _HOST):
                level, last = source_level, source_last
            elif source_level == level and source_last not in (last, _HOST):
                level, last = level + 1, _HOST
        colour = colours.get(node, _HOST)
        if last not in (_HOST, colour):
            level, last = level + 1, _HOST
        if node in working:
            level, last = max(level, wanted.get(node, 0)), colour
        places[node] = (level, last)
    return places


def _gathered(
    earliest: Mapping[Node, _Place],
    from_end: Mapping[Node, _Place],
    colours: Mapping[Node, int],
    working: set[Node],
) -> dict[Node, int]:
    """Draws the nodes of each colour toward the level that can hold most of their work.

    One large cluster with small ones beside it fuses more, and passes less, than an even split.
    """
    depth = max(earliest[node][0] for node in working)
    changes: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for node in working:
        weight = _HEAVY_WEIGHT if registry.is_heavy(node) else 1
        changes[colours[node]][earliest[node][0]] += weight
        changes[colours[node]][depth - from_end[node][0] + 1] -= weight
    busiest = {}
    for colour, change in changes.items():
        levels = sorted(change)
        loads = list(accumulate(change[level] for level in levels))
        busiest[colour] = levels[loads.index(max(loads))]
    return {node: min(busiest[colours[node]], depth - from_end[node][0]) for node in working}


def _with_followers(
    graph: Graph,
    order: Sequence[Node],
    after: _Edges,
    colours: Mapping[Node, int],
    working: set[Node],
    places: Mapping[Node, _Place],
) -> dict[Node, _Place]:
    """A follower joins a cluster that it lies within, or the only one that reads it."""
    members = {node: places[node] for node in working}
    consumers = readers(graph.nodes, producers_of)
    exposed = {*graph.kept, *(tensor.node for tensor in graph.results)}
    needed_by: dict[Node, float] = {}
    for node in reversed(order):
        if node in colours and node not in working:
            homes = {members.get(reader) for reader in consumers.get(node) or after[node]}
            home = homes.pop() if len(homes) == 1 else None
            if any(members.get(each) == places[node] for each in after[node]):
                members[node] = places[node]
            elif (
                home is not None
                and home[1] == colours[node]
                and node.op != "Const"
                and node not in exposed
                and all(members.get(n) == home or needed_by[n] > home[0] for n in after[node])
            ):
                members[node] = home
        later = (needed_by[each] for each in after[node])
        needed_by[node] = members[node][0] if node in members else min(later, default=math.inf)
    return members
