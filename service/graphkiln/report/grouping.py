"""Makes the report's groups, and puts them in order."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from graphkiln.ir.graph import Node
from graphkiln.report import cures
from graphkiln.report.causes import Causes
from graphkiln.report.crossings import Crossing, crossings
from graphkiln.report.gradients import Gradients
from graphkiln.report.layers import layer_of
from graphkiln.report.op_locations import OpLocations
from graphkiln.report.origins import Origins
from graphkiln.report.source_lines import SourceLine, places
from graphkiln.report.workload import Workload
from graphkiln_client.v1 import report_pb2

# Rough prices, in flops, at which a CPU core does about 10,000 in a microsecond.
_CLUSTER_COST = 1e5
_OP_COST = 1e4
_BYTE_COST = 1.0
_LARGEST_INT64 = 2**63 - 1


class _Cause(NamedTuple):
    place: SourceLine
    code: str
    cure: str


class _Key(NamedTuple):
    place: SourceLine
    cause: _Cause

    @property
    def root(self) -> "_Key":
        return _Key(self.cause.place, self.cause)


def host_groups(
    locations: OpLocations, workload: Workload, cluster_names: Sequence[str]
) -> list[report_pb2.HostGroup]:
    return _Grouping(locations, workload, cluster_names).ordered() if locations.host else []


class _Grouping:
    def __init__(
        self, locations: OpLocations, workload: Workload, cluster_names: Sequence[str]
    ) -> None:
        self._locations = locations
        self._workload = workload
        self._cluster_names = cluster_names
        self._positions = {node: position for position, node in enumerate(locations.host)}
        origins = Origins(locations)
        self._gradients = Gradients(locations)
        self._places = places(locations, origins, self._gradients)
        self._causes = causes = Causes(locations, origins, self._places)
        roots = {root: self._cause(root) for root in dict.fromkeys(causes.roots.values())}
        keys = {node: self._key(node, roots[causes.roots[node]]) for node in locations.host}
        self._members: dict[_Key, list[Node]] = defaultdict(list)
        for node in sorted(locations.host, key=self._rank):
            self._members[keys[node]].append(node)
        self._crossings: dict[Hashable, Crossing] = crossings(locations, keys)

    def _cause(self, root: Node) -> _Cause:
        witness = self._causes.witnesses.get(root, root)
        cure = cures.cure(cures.Case(root, witness, self._locations))
        place = self._places[root].outermost
        if cure == cures.ONCE:
            return _Cause(SourceLine(place.source), "initializer", cure)
        return _Cause(place, self._locations.host[root].code, cure)

    def _key(self, node: Node, cause: _Cause) -> _Key:
        """Setup ops are one group, whatever their scopes."""
        place = self._places[node].outermost
        return _Key(SourceLine(place.source) if cause.cure == cures.ONCE else place, cause)

    def _rank(self, node: Node) -> tuple[bool, bool]:
        """The op that leads its group comes first."""
        return self._causes.roots[node] is not node, self._locations.host[
            node
        ].code != "initializer"

    def _place(self, key: _Key) -> SourceLine:
        """With the longest scope that the group's ops share."""
        scopes = {self._places[node].scope for node in self._members[key]}
        return key.place._replace(scope=scopes.pop()) if len(scopes) == 1 else key.place

    def ordered(self) -> list[report_pb2.HostGroup]:
        families: dict[_Key, list[_Key]] = defaultdict(list)
        for key in self._members:
            families[key.root].append(key)
        shown = {key: self._place(key) for key in self._members}
        groups = {key: self._group(key, shown[key], shown[key.root]) for key in shown}
        for key, group in groups.items():
            before, after = self._sides(families.get(key, [key]))
            group.clusters_before.extend(self._cluster_names[each] for each in sorted(before))
            group.clusters_after.extend(self._cluster_names[each] for each in sorted(after))

        def cost(keys: list[_Key]) -> float:
            return self._cost({key: groups[key] for key in keys})

        roots = sorted(
            families,
            key=lambda key: (key.cause.cure.startswith(cures.NOTHING), -cost(families[key])),
        )
        ordered = [groups[root] for root in roots]
        for root in roots:
            for key in sorted(families[root], key=lambda key: -cost([key])):
                if key != root:
                    groups[root].consequences.append(len(ordered))
                    ordered.append(groups[key])
        for group in ordered if self._locations.hiding else ():
            group.cure = cures.beside_hidden_work(group.cure)
        return ordered

    def _sides(self, keys: Iterable[_Key]) -> tuple[set[int], set[int]]:
        met = [self._crossings[key] for key in keys]
        before = {cluster for each in met for cluster in each.before}
        return before, {cluster for each in met for cluster in each.after}

    def _cost(self, groups: dict[_Key, report_pb2.HostGroup]) -> float:
        """A cluster counts once for each side on which it meets the groups."""
        before, after = self._sides(groups)
        runs = [self._workload.runs(node) for key in groups for node in self._members[key]]
        return (
            _CLUSTER_COST * (len(before) + len(after)) * max(runs)
            + _OP_COST * sum(runs)
            + sum(_BYTE_COST * each.crossing_bytes + each.flops for each in groups.values())
        )

    def _layers(self, nodes: list[Node]) -> list[str]:
        owners = (self._gradients.forward(self._locations.guarded.get(n, n)) for n in nodes)
        names = (layer_of(each.name, self._locations.stack(each)) for each in owners)
        return list(dict.fromkeys(filter(None, names)))

    def _group(self, key: _Key, place: SourceLine, root_place: SourceLine) -> report_pb2.HostGroup:
        nodes, crossing = self._members[key], self._crossings[key]
        refusal = self._locations.host[self._causes.witnesses.get(nodes[0], nodes[0])]
        sizes = [
            (self._locations.wiring.facts(tensor).byte_count, self._workload.runs(tensor.node))
            for tensor in crossing.tensors
        ]
        moved = sum(size * int(runs) for size, runs in sizes if size)
        return report_pb2.HostGroup(
            source=report_pb2.Frame(**place.source._asdict()) if place.source else None,
            scope=place.scope,
            code=self._locations.host[nodes[0]].code,
            reason=refusal.reason,
            cure=key.cause.cure
            if key == key.root
            else cures.of_consequence(root_place, key.cause.cure),
            layers=self._layers(nodes),
            host_ops=[self._positions[node] for node in nodes],
            crossing_bytes=min(moved, _LARGEST_INT64),
            unsized_tensor_count=sum(size is None for size, _ in sizes),
            flops=sum(self._workload.host_flops.get(node, 0.0) for node in nodes),
        )
