"""The `host-compute` form: whole clusters, with XlaHostCompute inside and a host graph beside."""

from collections.abc import Iterator
from dataclasses import replace

from graphkiln import dtypes
from graphkiln.analysis import constants
from graphkiln.ir import kinds, protos
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.exporter import Exporter
from graphkiln.ir.traversal import all_nodes
from graphkiln.passes import encapsulate
from graphkiln.passes.cluster.bodies import extract_clusters
from graphkiln.passes.cluster.policy import Clustering
from graphkiln.passes.compiled_calls import COMPILED, mark_compiled
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.forms.launch import build_launches
from graphkiln.passes.host_compute import host_assignment
from graphkiln.passes.host_compute.eligibility import Eligibility, Role, unshaped_tensors
from graphkiln.passes.host_compute.extraction import Extraction
from graphkiln.passes.host_compute.merged_clusters import merged_clusters
from graphkiln.passes.host_compute.transfers import Transfers
from graphkiln.passes.prepare.expand import inline_chosen
from graphkiln.passes.unit import Cluster, Unit


def build_host_compute(unit: Unit) -> None:
    parts = {each.call: each for each in unit.clusters}
    calls = [node for node in all_nodes(unit.graph) if COMPILED in node.attrs]
    # A pass in between may have changed what the automatic clusters were chosen on.
    if all(call in parts and parts[call].table is unit.inference.table for call in calls):
        _Joiner(unit, parts).join()
    build_launches(unit)


class _Joiner:
    def __init__(self, unit: Unit, parts: dict[Node, Cluster]) -> None:
        self._unit = unit
        self._parts = parts
        self._table = table = unit.inference.table
        self._clustering = Clustering(unit.graph, table, unit.checker, unit.options.policy)
        self._roles = Eligibility(unit, self._device)
        self._absorbed: set[Node] = set()
        self._host_copies: dict[Node, Node] = {}

    def _device(self, nodes: list[Node]) -> str:
        calls = (node.device for node in nodes if node in self._parts)
        return next(calls, None) or self._clustering.device(nodes)

    def join(self) -> None:
        unit, graph, table = self._unit, self._unit.graph, self._table
        members = {call: part.subgraph.members for call, part in self._parts.items()}
        groups = merged_clusters(graph, self._roles, self._clustering, members, table)
        if not groups:
            return
        calls: dict[Subgraph, Node] = {}
        unshaped: set[Tensor] = set()
        for subgraph in extract_clusters(graph, groups, table):
            unshaped |= self._prepare(subgraph)
            first = next((node for node in subgraph.members if node in self._parts), None)
            name = first.name if first else graph.fresh_name(f"cluster_{len(unit.clusters)}")
            call = calls[subgraph] = encapsulate.direct_call(name, subgraph)
            call.device = self._device(
                [n for n in subgraph.members if self._roles[n] is not Role.HOST]
            )
            mark_compiled(call, 0)
        encapsulate.replace_by_calls(graph, calls, unit.importer)
        graph.prune()

        present = set(graph.nodes)
        calls = {subgraph: call for subgraph, call in calls.items() if call in present}
        extraction = Extraction(graph, Transfers(unit.importer, graph), table)
        for subgraph, call in calls.items():
            self._extract(subgraph, call, unshaped, extraction)
        extraction.finish()
        placed = [self._place(subgraph, call) for subgraph, call in calls.items()]
        unit.clusters = [each for each in unit.clusters if each.call not in self._absorbed] + placed
        for checks in unit.guards.values():
            checks[:] = [self._host_copies.get(each, each) for each in checks]

    def _prepare(self, subgraph: Subgraph) -> set[Tensor]:
        """Marks the host ops and inlines the calls. Returns what XLA could know no shape for."""
        body, table = subgraph.body, self._table
        host = [copy for copy, node in subgraph.originals.items() if self._roles[node] is Role.HOST]
        for copy, node in subgraph.originals.items():
            self._adopt(copy, node, self._roles[node])
        unshaped = unshaped_tensors(host, table)
        for graph in list(host_assignment.compiled_graphs(body)):
            inline_chosen(
                graph, self._unit.importer, lambda node: not host_assignment.group_of(node)
            )
        for graph in body.walk():
            for node in graph.nodes:
                if node not in table:
                    self._unit.inference.visit(node)
        for graph in list(host_assignment.compiled_graphs(body)):
            self._copy_constants(graph)
        return unshaped

    def _adopt(self, copy: Node, node: Node, role: Role | None) -> None:
        """The report goes on explaining a host op, which is now its copy."""
        if role is Role.CALL:
            self._absorbed.add(node)
            return
        if role is Role.HOST and node.op != kinds.ARG:
            self._host_copies[node] = copy
            self._unit.submitted_names[copy] = node.name
            copy.attrs = node.attrs
            host_assignment.mark(copy, host_assignment.group_of(node) or host_assignment.AUTO)
            if node in self._unit.refusals:
                self._unit.refusals[copy] = self._unit.refusals[node]
        for ours, theirs in zip(copy.bodies, node.bodies, strict=True):
            for inner_copy, inner in zip(ours.nodes, theirs.nodes, strict=True):
                self._adopt(
                    inner_copy, inner, role if role is Role.HOST else self._roles.get(inner)
                )

    def _copy_constants(self, graph: Graph) -> None:
        """A constant need not travel to the host."""
        copies: dict[tuple[Node, str], Node] = {}
        for node in graph.nodes:
            group = host_assignment.group_of(node)
            for index, (source, _) in enumerate(node.inputs) if group else ():
                if source.op == "Const" and not host_assignment.group_of(source):
                    if (source, group) not in copies:
                        copy = replace(source, name=graph.fresh_name(source.name))
                        host_assignment.mark(copy, group)
                        self._table[copy] = self._table[source]
                        copies[source, group] = copy
                    node.inputs[index] = Tensor(copies[source, group])
        graph.nodes += copies.values()
        graph.sort()
        graph.prune()

    def _extract(
        self, subgraph: Subgraph, call: Node, unshaped: set[Tensor], extraction: Extraction
    ) -> None:
        body, table = subgraph.body, self._table
        args = set(map(Tensor, body.args))

        def cannot_cross(tensor: Tensor) -> bool:
            return (
                host_assignment.is_opaque(tensor) or table.of(tensor).varies or tensor in unshaped
            )

        def is_foreign(tensor: Tensor) -> bool:
            is_handed_in = tensor in args and not table.of(tensor).spec.is_variable
            return is_handed_in or tensor.dtype == dtypes.STRING

        extraction.extract(
            call, *host_assignment.host_bound(body, cannot_cross, is_foreign), subgraph
        )

    def _place(self, subgraph: Subgraph, call: Node) -> Cluster:
        """Only the compiled half tells which arguments must be constant."""
        body = subgraph.body
        passed = dict(zip(body.args, call.inputs, strict=True))
        demanded = constants.constant_args(body, self._table)
        subgraph.sort_args(lambda arg: (arg not in demanded, arg.dtypes[0] == dtypes.RESOURCE))
        subgraph.required_by = [demanded[arg].name for arg in body.args if arg in demanded]
        call.inputs = [passed[arg] for arg in body.args]
        mark_compiled(call, len(demanded))
        self._trace_control_edges(subgraph)
        subgraph.members = list(self._compiled(subgraph.members))
        function = protos.serialize(Exporter(canonical=True).library(body, len(demanded)))
        return Cluster(subgraph, self._unit.graph, self._table, call, function)

    def _trace_control_edges(self, subgraph: Subgraph) -> None:
        """The report names the nodes at the ends of an edge, not the calls that were joined."""
        parts = [self._parts[n].subgraph for n in subgraph.members if n in self._parts]
        inside = {*subgraph.members, *(node for part in parts for node in part.members)}
        subgraph.waits = [edge for edge in subgraph.waits if edge[1] not in self._parts]
        subgraph.awaited = [edge for edge in subgraph.awaited if edge[0] not in self._parts]
        for part in parts:
            subgraph.waits += [edge for edge in part.waits if edge[0] not in inside]
            subgraph.awaited += [edge for edge in part.awaited if edge[1] not in inside]

    def _compiled(self, nodes: list[Node]) -> Iterator[Node]:
        """The submitted nodes that are compiled, for the report."""
        for node in nodes:
            role = self._roles.get(node)
            if role is Role.CALL:
                yield from self._parts[node].subgraph.members
            elif role is Role.SMALL:
                yield node
            elif role is Role.HOLDER:
                yield replace(node, regions={})
                for body in node.bodies:
                    yield from self._compiled(body.nodes)
