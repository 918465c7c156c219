"""Moves the marked ops of each cluster to a host graph beside its call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

from graphkiln import dtypes
from graphkiln.ir import attrs, kinds
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.exporter import DIRECT_CALL
from graphkiln.passes.compiled_calls import COMPILED, argument_counts, mark_compiled
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.forms.launch import become_launch
from graphkiln.passes.host_compute import host_assignment
from graphkiln.passes.host_compute.splitting import Splitter
from graphkiln.passes.host_compute.transfers import (
    FIRST_ORDINAL,
    HAS_TRANSFER,
    Transfers,
    annotate,
    set_ordinal,
    types_of,
)
from graphkiln.passes.tf_compat.computations import FIRST_VARIABLE


@dataclass(eq=False)
class Extraction:
    """Serves the calls of one graph, which is in order again after `finish`."""

    graph: Graph
    transfers: Transfers
    table: FactTable
    cluster_attribute: str = "_xla"
    cores: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._by_name = {node.name: node for node in self.graph.nodes}
        self._outputs: dict[Tensor, Tensor] = {}
        self._lifted: dict[Node, list[bool]] = {}

    def extract(
        self, call: Node, bound: set[Tensor], unmarked: Sequence[Node], subgraph: Subgraph | None
    ) -> None:
        """`bound` and `unmarked` are as `host_assignment.host_bound` gives them.

        The subgraph that the call was made from, if any, loses the same ports as the call.
        """
        (body,) = call.bodies
        _join_readers(body, unmarked)
        lifted = [Tensor(arg) in bound for arg in body.args]
        returned = [result in bound for result in body.results]
        if subgraph:
            kept = [not each for each in lifted]
            subgraph.inputs = list(compress(subgraph.inputs, kept))
            subgraph.required_by = list(compress(subgraph.required_by, kept))
            subgraph.outputs = list(compress(subgraph.outputs, (not each for each in returned)))
        name = self.transfers.cluster_function_name(body, call)
        splitter = Splitter(
            call, bound, self.transfers, self.table, self.cluster_attribute, self.cores
        )
        host = splitter.split(body, name, "")

        taken = list(compress(call.inputs, lifted))
        self._splice(host, call, taken)
        ports = iter(range(len(returned)))
        results = iter(host.results)
        for output, on_host in zip(call.outputs, returned, strict=True):
            self._outputs[output] = (
                self._after(call, next(results)) if on_host else Tensor(call, next(ports))
            )
        self._lifted[call] = lifted

    def finish(self) -> None:
        self.graph.rewire(self._outputs, {})
        for call, lifted in self._lifted.items():
            self._retype(call, lifted)
        self.graph.sort()

    def _splice(self, host: Graph, call: Node, taken: list[Tensor]) -> None:
        """The host half reads what cannot cross from where the call did."""
        graph, transfers = self.graph, self.transfers
        key = host.args[0]
        if any(HAS_TRANSFER in node.attrs for node in host.nodes):
            key = transfers.key_placeholder(host, call.name)
        sequencer = transfers.node(host, f"{call.name}_sequencer", "NoOp")
        annotate(sequencer, {"_xla_host_transfer_sequencer": attrs.encode("string", call.name)})
        sequencer.wait_for(host.effects.values())
        inside = [node for node in host.nodes if node.op != kinds.ARG]
        acting = [node for node in inside if _may_act(node)]
        before = self._arrivals(call, call.inputs if acting else taken, host)
        if acting and (before or call.controls):
            start = transfers.node(host, f"{call.name}_start", "NoOp")
            start.wait_for([*call.controls, *before])
            for node in acting:
                node.wait_for([start])
        pivot = self._by_name.get(f"{call.name}/pivot")
        for node in inside:
            if HAS_TRANSFER in node.attrs:
                set_ordinal(node, FIRST_ORDINAL)
            if pivot and not node.inputs and not node.controls:
                node.wait_for([pivot])
        host.rewire(dict(zip(map(Tensor, host.args), [Tensor(key), *taken], strict=True)), {})
        graph.nodes += [self._own(node) for node in host.nodes if node.op != kinds.ARG]
        # The call reads its variables on entry, so it still waits for the inputs that it loses.
        call.wait_for([sequencer, *(before if taken else ())])

    def _arrivals(self, call: Node, tensors: Sequence[Tensor], host: Graph) -> list[Node]:
        """Nodes to wait for in place of tensors, except for those that are always there."""
        nodes = []
        for tensor in dict.fromkeys(tensors):
            source = tensor.node
            if source.op in kinds.SWITCHES or source.op in kinds.ENTERS:
                name, dtype = f"{call.name}_input", dtypes.base(tensor.dtype)
                nodes.append(self.transfers.node(host, name, "Identity", [tensor], T=dtype))
            elif tensor not in self.graph.feeds and (source.predecessors() or _may_act(source)):
                nodes.append(source)
        return nodes

    def _after(self, call: Node, result: Tensor) -> Tensor:
        """Whatever reads a host result has to run the call too."""
        name, dtype = f"{call.name}_host_result", dtypes.base(result.dtype)
        node = self.transfers.node(self.graph, name, "Identity", [result], T=dtype)
        node.wait_for([call])
        return Tensor(self._own(node))

    def _own(self, node: Node) -> Node:
        """A node gets back the name that it had before it was encapsulated, if that is free."""
        while self._by_name.setdefault(node.name, node) is not node:
            node.name = self.graph.fresh_name(node.name)
        return node

    def _retype(self, call: Node, lifted: list[bool]) -> None:
        (body,) = call.bodies
        constants = 0
        if call.op == "XlaLaunch":
            constants = len(call.attr("Tconstants"))
        elif call.attr(COMPILED) is True:
            constants, _ = argument_counts(call)
        constants -= sum(lifted[:constants])
        call.inputs = [each for each, gone in zip(call.inputs, lifted, strict=True) if not gone]
        call.dtypes, call.stateful = tuple(types_of(body.results)), True
        resources = sum(each.dtype == dtypes.RESOURCE for each in call.inputs)
        if DIRECT_CALL not in call.regions:
            private = {key: value for key, value in call.attrs.items() if key[0] == "_"}
            become_launch(call, constants, resources, self.transfers.importer)
            annotate(call, private)
            return
        call.op = body.name
        if call.attr(COMPILED) is True:
            mark_compiled(call, constants)
        if FIRST_VARIABLE in call.attrs:
            annotate(call, {FIRST_VARIABLE: attrs.encode("int", len(call.inputs) - resources)})


def _may_act(node: Node) -> bool:
    """A transfer does nothing by itself, but a host branch, loop or call may."""
    is_transfer = HAS_TRANSFER in node.attrs and not node.regions
    return (node.stateful or bool(node.regions)) and not is_transfer and node.op != "VarHandleOp"


def _join_readers(body: Graph, unmarked: Sequence[Node]) -> None:
    """Puts each node into the group of its first marked reader, so that it needs no round."""
    joining = set(unmarked)
    for graph in list(host_assignment.compiled_graphs(body)) if joining else ():
        wanted: dict[Node, str] = {}
        for node in reversed(graph.nodes):
            if node in joining:
                host_assignment.mark(node, wanted.get(node, host_assignment.AUTO))
            if group := host_assignment.group_of(node):
                wanted.update((tensor.node, group) for tensor in node.inputs)
