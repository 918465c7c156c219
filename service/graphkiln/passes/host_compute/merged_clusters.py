"""Chooses the whole clusters: compiled calls, together with the host ops between them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from graphkiln.analysis import deadness, scopes
from graphkiln.ir import kinds
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Graph, Node
from graphkiln.passes.cluster.partition import partition
from graphkiln.passes.cluster.policy import Clustering, blocking_ancestry
from graphkiln.passes.host_compute import host_assignment
from graphkiln.passes.host_compute.eligibility import Eligibility, Role, unshaped_tensors


def merged_clusters(
    graph: Graph,
    roles: Eligibility,
    clustering: Clustering,
    members: Mapping[Node, Sequence[Node]],
    table: FactTable,
) -> list[list[Node]]:
    """`members` are those of each compiled call. Only a cluster with host work is listed."""
    live = deadness.liveness(graph)
    # The key and the host's first nodes would be live where the call is dead.
    always = deadness.Liveness()
    nodes = [node for node in graph.nodes if node in roles and live.get(node, always) == always]
    places = _places(nodes, roles, clustering, members)
    waits = blocking_ancestry(graph)
    palette: dict[Hashable, int] = {}
    colours = {
        node: palette.setdefault(
            (places.get(node), clustering.context(node), waits.get(node)), len(palette)
        )
        for node in nodes
    }
    groups = _with_marked_ends(nodes, partition(graph, colours, live, []) or [], colours)
    trimmed = (_trimmed(group, roles) for group in groups)
    return [group for group in trimmed if _is_whole(group, roles, table)]


def _places(
    nodes: list[Node],
    roles: Eligibility,
    clustering: Clustering,
    members: Mapping[Node, Sequence[Node]],
) -> dict[Node, Hashable]:
    """A compiled node's device and scope. A host op takes an input's, or else a reader's."""

    def scope(node: Node) -> Hashable:
        return node.group or node.attrs.get(scopes.USER) or node.attrs.get(scopes.INTERNAL)

    places: dict[Node, Hashable] = {}
    for node in nodes:
        if roles[node] is Role.HOST or (roles[node] is Role.SMALL and node.op in kinds.PLUMBING):
            if source := next((each for each in node.predecessors() if each in places), None):
                places[node] = places[source]
        else:
            device = node.device if node in members else clustering.device([node])
            places[node] = device, next(filter(None, map(scope, members.get(node, [node]))), None)
    for node in reversed(nodes):
        for source in node.predecessors() if node in places else ():
            if source in roles:
                places.setdefault(source, places[node])
    return places


def _with_marked_ends(
    nodes: list[Node], groups: list[list[Node]], colours: Mapping[Node, int]
) -> list[list[Node]]:
    """Partitioning leaves out a marked Identity that only follows a group, as it does no work."""
    home = {node: index for index, group in enumerate(groups) for node in group}
    joined: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        if node not in home and host_assignment.group_of(node):
            homes = {home.get(each) for each in node.predecessors()}
            only = homes.pop() if len(homes) == 1 else None
            if only is not None and colours[groups[only][0]] == colours[node]:
                home[node] = only
        if node in home:
            joined[home[node]].append(node)
    return list(joined.values())


def _trimmed(group: list[Node], roles: Eligibility) -> list[Node]:
    """Keeps what lies between compiled parts. A marked op counts as one, as in TensorFlow."""
    anchors = {
        n for n in group if roles[n] in (Role.CALL, Role.HOLDER) or host_assignment.group_of(n)
    }
    if any(map(host_assignment.group_of, anchors)):
        anchors.update(n for n in group if roles[n] is Role.SMALL and n.op not in kinds.PLUMBING)
    after, before = set(anchors), set(anchors)
    for node in group:
        if not after.isdisjoint(node.predecessors()):
            after.add(node)
    for node in reversed(group):
        if node in before and node in after:
            before.update(node.predecessors())
    return [node for node in group if node in after and node in before]


def _is_whole(group: list[Node], roles: Eligibility, table: FactTable) -> bool:
    host = [node for node in group if roles[node] is Role.HOST]
    compiled = [node for node in group if roles[node] is not Role.HOST]
    unshaped = unshaped_tensors(host, table)
    return (
        (bool(host) or any(roles[node] is Role.HOLDER for node in group))
        and any(node.op not in kinds.PLUMBING for node in compiled)
        and all(unshaped.isdisjoint(node.inputs) for node in compiled)
    )
