"""Which clusters each group of host ops lies between, and what passes there."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from graphkiln.ir import kinds
from graphkiln.ir.graph import Node, Tensor
from graphkiln.report.op_locations import OpLocations

_MOST_AWAITED = 16
"""Through one NoOp. More would make a chain of them quadratic."""


@dataclass
class Crossing:
    before: set[int] = field(default_factory=set)
    after: set[int] = field(default_factory=set)
    """Positions among the clusters."""
    tensors: dict[Tensor, None] = field(default_factory=dict)


def crossings(locations: OpLocations, groups: Mapping[Node, Hashable]) -> dict[Hashable, Crossing]:
    """`groups` has a key for each host op."""
    return _Walk(locations, groups).found


class _Walk:
    def __init__(self, locations: OpLocations, groups: Mapping[Node, Hashable]) -> None:
        self.found: dict[Hashable, Crossing] = defaultdict(Crossing)
        self._clusters = locations.cluster_of
        self._groups = _with_helpers(locations, groups)
        self._forwarded: dict[Tensor, Tensor] = {}
        self._awaited: dict[Node, list[Node]] = {}
        wiring = locations.wiring
        for node in locations.graph_of:
            inputs, controls = wiring.inputs(node), wiring.controls(node)
            if node in self._clusters or node in self._groups:
                for tensor in inputs:
                    self._pass(tensor, node)
                for source in self._behind(controls) if controls else ():
                    self._edge(source, node)
            elif node.op in kinds.PLUMBING:
                if node.op in kinds.IDENTITIES:
                    sources = (self._forwarded.get(each, each) for each in inputs)
                    self._forwarded.update(zip(node.outputs, sources, strict=False))
                if awaited := self._behind([*(each.node for each in inputs), *controls]):
                    self._awaited[node] = awaited[:_MOST_AWAITED]
        for body, holder in locations.holders.items():
            for tensor in wiring.results(body) if holder in self._groups else ():
                self._pass(tensor, holder)

    def _behind(self, sources: list[Node]) -> list[Node]:
        """Looks through plumbing, to the nodes that are in a cluster or a group."""
        found: dict[Node, None] = {}
        for source in sources:
            if source in self._clusters or source in self._groups:
                found[source] = None
            else:
                found.update(dict.fromkeys(self._awaited.get(source, ())))
        return list(found)

    def _pass(self, tensor: Tensor, reader: Node) -> None:
        source = self._forwarded.get(tensor, tensor)
        if crossing := self._edge(source.node, reader):
            crossing.tensors[source] = None
        elif reader in self._clusters:
            for awaited in self._awaited.get(tensor.node, ()):
                self._edge(awaited, reader)

    def _edge(self, source: Node, reader: Node) -> Crossing | None:
        if source in self._clusters and reader in self._groups and source.op != "Const":
            crossing = self.found[self._groups[reader]]
            crossing.before.add(self._clusters[source])
        elif source in self._groups and reader in self._clusters:
            crossing = self.found[self._groups[source]]
            crossing.after.add(self._clusters[reader])
        else:
            return None
        return crossing


def _with_helpers(locations: OpLocations, groups: Mapping[Node, Hashable]) -> dict[Node, Hashable]:
    """A guard has the ops that work out its condition; a branch or loop has its arguments."""
    found = dict(groups)
    for node in reversed(locations.graph_of) if locations.guarded else ():
        if node.origin.added and node.op not in kinds.PLUMBING and node not in locations.cluster_of:
            for reader in locations.readers.get(node, ()):
                if reader in found:
                    found.setdefault(node, found[reader])
    for body, holder in locations.holders.items():
        if holder in groups:
            values = (arg for arg in body.args if not locations.outputs(arg)[0].variable)
            found.update(dict.fromkeys(values, groups[holder]))
    return found
