"""Where each op of the unclustered graph went: into a cluster, or among the report's host ops."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from graphkiln.analysis.compilability import Refusal
from graphkiln.ir import attrs, kinds, protos
from graphkiln.ir.debug_info import Stack
from graphkiln.ir.facts import Facts
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.library import FunctionLibrary
from graphkiln.ir.traversal import readers
from graphkiln.passes.unit import Cluster, Unit


class OpLocations:
    def __init__(
        self, unit: Unit, placed: Sequence[Cluster], host: Mapping[Node, Refusal], with_stacks: bool
    ) -> None:
        self._with_stacks = with_stacks
        self.wiring = wiring = unit.unclustered
        self.graph_of = dict(wiring.walk(unit.graph))
        """Every node, in dependency order; a branch or loop comes before its bodies."""
        self.holders: dict[Graph, Node] = {
            body: node for node in self.graph_of if node.regions for body in node.bodies
        }
        self.cluster_of = {
            member: position
            for position, each in enumerate(placed)
            for member in each.subgraph.members
        }
        for node, graph in self.graph_of.items() if self.holders else ():
            if self.holders.get(graph) in self.cluster_of:
                self.cluster_of[node] = self.cluster_of[self.holders[graph]]
        originals = self._originals(unit.submitted_names)
        self.host = {originals.get(node, node): refusal for node, refusal in host.items()}
        """In the order of the report."""
        self.initializers = unit.initializers
        self.hiding = {node for node in self.host if _hides_work(node, unit.importer.library)}
        """The host ops that run functions of which the report says nothing."""
        self.guarded = {
            originals.get(check, check): node
            for node, checks in unit.guards.items()
            for check in checks
        }
        self.readers = readers(
            self.graph_of if host else (),
            lambda node: (n for n, _ in wiring.inputs(node) if n not in self.cluster_of),
        )
        """Of the nodes outside the clusters."""

    def stack(self, node: Node) -> Stack:
        return node.origin.stack if self._with_stacks else ()

    def _originals(self, copies: Mapping[Node, str]) -> dict[Node, Node]:
        """The `host-compute` form reports on copies. Two calls of a function differ in `calls`."""
        named: dict[object, list[Node]] = defaultdict(list)
        for node in reversed(self.graph_of) if copies else ():
            named[node.name, node.origin.calls].append(node)
        found = ((copy, named[name, copy.origin.calls]) for copy, name in copies.items())
        return {copy: nodes.pop() for copy, nodes in found if nodes}

    def holder(self, node: Node) -> Node | None:
        """The branch, loop or call whose body has the node."""
        return self.holders.get(self.graph_of[node]) if node in self.graph_of else None

    @cached_property
    def behind_clusters(self) -> set[Node]:
        """The nodes outside the clusters that need a cluster's result, or lie in a body."""
        found: set[Node] = set()
        for node, graph in self.graph_of.items():
            if node not in self.cluster_of and (
                graph in self.holders
                or any(n in found or n in self.cluster_of for n, _ in self.wiring.inputs(node))
            ):
                found.add(node)
        return found

    def inputs(self, node: Node) -> list[Facts]:
        return [self.wiring.facts(tensor) for tensor in self.wiring.inputs(node)]

    def outputs(self, node: Node) -> Sequence[Facts]:
        return self.wiring.table.get(node) or [self.wiring.facts(each) for each in node.outputs]

    def passed(self, holder: Node) -> list[Tensor]:
        """What the arguments of its bodies stand for."""
        inputs = self.wiring.inputs(holder)
        return inputs[1:] if holder.op in kinds.IFS or holder.op in kinds.CASES else inputs


def _hides_work(node: Node, library: FunctionLibrary) -> bool:
    if node.regions or node.op not in library.registry.take_functions:
        return False
    values = map(protos.AttrValue.FromString, node.attrs.values())
    named = (each.name for value in values for each in attrs.functions_in(value))
    inner = (each for function in library.subset(named).function for each in function.node_def)
    return any(each.op not in kinds.PLUMBING | kinds.CALLS for each in inner)
