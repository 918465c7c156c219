"""Follows each host op back to the op that has to change for it to compile."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from graphkiln.ir import kinds
from graphkiln.ir.graph import Node
from graphkiln.passes.cluster.policy import BYSTANDERS, LIST_AT_EDGE
from graphkiln.report.op_locations import OpLocations
from graphkiln.report.origins import Origins, sizes_by_data
from graphkiln.report.source_lines import SourceLine

_DYNAMIC = ("dynamic_shape", "dynamic_constant")


class Causes:
    def __init__(
        self, locations: OpLocations, origins: Origins, places: Mapping[Node, SourceLine]
    ) -> None:
        self._locations = locations
        self._host = locations.host
        self._origins = origins
        self.witnesses: dict[Node, Node] = {}
        """For the maker of a list that XLA cannot have, the op whose reason says why."""
        self._causes: dict[Node, Node] = {}
        self._blame_lists()
        for node in self._host:
            if node not in self.witnesses:
                self._blame(node, self._direct(node))
        self._blame_neighbours()
        self._join_lines(places)
        self.roots = self._roots()
        """For each host op; a root cause is its own."""

    def _blame(self, node: Node, cause: Node | None) -> None:
        if cause is not None and cause is not node and cause in self._host:
            self._causes.setdefault(node, cause)

    def _direct(self, node: Node) -> Node | None:
        code, origins = self._host[node].code, self._origins
        if node.regions and code in (*_DYNAMIC, "control_flow"):
            origin = origins.inherited(node) or origins.of_results(node)
            return (code in _DYNAMIC and origin) or self._inner_cause(node)
        if code in _DYNAMIC and not sizes_by_data(node):
            return origins.inherited(node) or origins.list_of(node)
        return origins.list_of(node) if code == "tensor_list" else None

    def _inner_cause(self, holder: Node) -> Node | None:
        inner = (node for body in holder.bodies for node in self._locations.wiring.nodes(body))
        blocking = [node for node in inner if self._blocks(node)]
        if blocking:
            return min(blocking, key=lambda node: self._host[node].code == "guard")
        return next(
            (each for each in self._origins.lists_of(holder) if each in self.witnesses), None
        )

    def _blocks(self, node: Node) -> bool:
        refusal = self._host.get(node)
        return bool(refusal and refusal != LIST_AT_EDGE and refusal.code not in BYSTANDERS)

    def _blame_lists(self) -> None:
        """All the ops of a list stay out together, so one of them is the reason for the rest."""
        users: dict[Node, list[Node]] = defaultdict(list)
        for node in self._host:
            for maker in self._origins.lists_of(node):
                users[maker].append(node)
        for maker, nodes in users.items():
            if maker not in self._host or not self._is_list_op(maker):
                continue
            blocking = [node for node in nodes if self._blocks(node)]
            plain = [node for node in blocking if not node.regions]
            origins = filter(None, map(self._origins.inherited, plain))
            if origin := next((each for each in origins if each is not maker), None):
                self._blame(maker, origin)
            elif own := [node for node in plain if self._is_list_op(node)]:
                self.witnesses[maker] = min(own, key=lambda n: self._host[n].code != "tensor_list")
            elif blocking:
                self._blame(maker, (plain or blocking)[0])

    def _is_list_op(self, node: Node) -> bool:
        return self._host[node].code in ("tensor_list", *_DYNAMIC) and not node.regions

    def _blame_neighbours(self) -> None:
        """A bystander is out because of the host op that it prepares, or that cuts it off."""
        locations = self._locations
        if all(refusal.code not in BYSTANDERS for refusal in self._host.values()):
            return
        nodes = [node for node in locations.graph_of if node not in locations.cluster_of]
        served = self._nearest(reversed(nodes), locations.readers)
        sources = {node: [each.node for each in locations.wiring.inputs(node)] for node in nodes}
        fed = self._nearest(nodes, sources)
        for node, refusal in self._host.items():
            if refusal.code == "hoisted":
                self._blame(node, served.get(node))
            elif refusal.code == "too_small":
                self._blame(node, fed.get(node) or served.get(node) or locations.holder(node))

    def _nearest(
        self, nodes: Iterable[Node], neighbours: Mapping[Node, list[Node]]
    ) -> dict[Node, Node]:
        """For each bystander and each piece of plumbing, a host op on that side that is neither."""
        found: dict[Node, Node] = {}
        for node in nodes:
            if node in self._host and self._host[node].code not in BYSTANDERS:
                found[node] = node
            elif node.op != "Const" and node.op not in kinds.READS:
                reached = (found[each] for each in neighbours.get(node, ()) if each in found)
                if nearest := next(reached, None):
                    found[node] = nearest
        return found

    def _join_lines(self, places: Mapping[Node, SourceLine]) -> None:
        """One call, such as a sparse lookup, may make several ops that each stay out anyway."""
        makers: dict[SourceLine, Node] = {}
        for node, refusal in self._host.items():
            if refusal.code not in _DYNAMIC and sizes_by_data(node) and node not in self._causes:
                makers.setdefault(places[node], node)
        for node, refusal in self._host.items():
            maker = makers.get(places[node])
            if maker and refusal.code in _DYNAMIC:
                self._causes[node] = maker
            elif refusal.code in ("string", "no_kernel") and node not in self._locations.hiding:
                for reader in self._locations.readers.get(node, ()):
                    other = self._host.get(reader)
                    if other and other.code == refusal.code and places[reader] == places[node]:
                        self._blame(node, reader)

    def _roots(self) -> dict[Node, Node]:
        roots: dict[Node, Node] = {}
        for node in self._host:
            path: dict[Node, None] = {}
            while node not in roots and node not in path and node in self._causes:
                path[node] = None
                node = self._causes[node]
            roots.update(dict.fromkeys((*path, node), roots.get(node, node)))
        return roots
