"""Moves the marked ops of each cluster to a host graph beside its call."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphkiln import dtypes
from graphkiln.analysis.facts import FactTable
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs, kinds
from graphkiln.ir.exporter import DIRECT_CALL
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.passes.compiled_calls import COMPILED, argument_counts, mark_compiled
from graphkiln.passes.launch import become_launch
from graphkiln.passes.outside import sides
from graphkiln.passes.outside.splitting import Splitter
from graphkiln.passes.outside.transfers import (
    FIRST_ORDINAL,
    HAS_TRANSFER,
    Transfers,
    annotate,
    set_ordinal,
    types_of,
)
from graphkiln.passes.unit import Unit

_CORE = re.compile(r"(.+):([0-9]{1,9})")
_PRIVATE_NAME = re.compile(r"_\w+", re.ASCII)


def extract_outside(unit: Unit, cluster_attribute: str, cores: str) -> None:
    if not _PRIVATE_NAME.fullmatch(cluster_attribute):
        raise InvalidInput(f"{quoted(cluster_attribute)} is not an attribute name like _xla.")
    core_of = _parse_cores(cores)
    found = [
        each for each in sides.cluster_calls(unit.graph) if sides.holds_marks(each[0].bodies[0])
    ]
    if not found:
        return
    transfers = Transfers(unit.importer, unit.graph)
    extractions: dict[Graph, Extraction] = {}
    for call, (*around, graph) in found:
        if graph not in extractions:
            extractions[graph] = Extraction(
                graph, transfers, unit.inference.table, cluster_attribute, core_of
            )
        bound, unmarked = sides.host_bound(call.bodies[0])
        for node in unmarked:
            if node.op not in kinds.IDENTITIES and node.op != "Const":
                raise InvalidInput(
                    f"Node {node} of the cluster {quoted(call.name)} shares a string, a resource or "
                    "a variant with the host, and no transfer can carry one. Mark it too, or run "
                    "mark-outside first."
                )
        extractions[graph].extract(call, bound, unmarked)
        for each in (*around[1:], graph) if around else ():
            if each.is_as_submitted:
                each.name = ""
    for extraction in extractions.values():
        extraction.finish()


def _parse_cores(text: str) -> dict[str, int]:
    matches = [_CORE.fullmatch(each.strip()) for each in text.split(";") if each.strip()]
    if not all(matches):
        raise InvalidInput(f"The cores {quoted(text)} are not a list like first:0;second:1.")
    return {match[1]: int(match[2]) for match in matches if match}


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

    def extract(self, call: Node, bound: set[Tensor], unmarked: Sequence[Node]) -> None:
        """`bound` and `unmarked` are as `sides.host_bound` gives them."""
        (body,) = call.bodies
        _join_readers(body, unmarked)
        lifted = [Tensor(arg) in bound for arg in body.args]
        returned = [result in bound for result in body.results]
        name = self.transfers.cluster_function_name(body, call)
        splitter = Splitter(
            call, bound, self.transfers, self.table, self.cluster_attribute, self.cores
        )
        host = splitter.split(body, name, "")

        taken = [tensor for tensor, is_lifted in zip(call.inputs, lifted, strict=True) if is_lifted]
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
        """Nodes to wait for in place of tensors, leaving out those that are there from the start."""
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
        if DIRECT_CALL not in call.regions:
            private = {key: value for key, value in call.attrs.items() if key[0] == "_"}
            resources = sum(each.dtype == dtypes.RESOURCE for each in call.inputs)
            become_launch(call, constants, resources, self.transfers.importer)
            annotate(call, private)
            return
        call.op = body.name
        if call.attr(COMPILED) is True:
            mark_compiled(call, constants)


def _may_act(node: Node) -> bool:
    """A transfer does nothing by itself, but a host branch, loop or call may."""
    is_transfer = HAS_TRANSFER in node.attrs and not node.regions
    return (node.stateful or bool(node.regions)) and not is_transfer and node.op != "VarHandleOp"


def _join_readers(body: Graph, unmarked: Sequence[Node]) -> None:
    """Puts each node into the group of its first marked reader, so that it needs no round."""
    joining = set(unmarked)
    for graph in list(sides.compiled_graphs(body)) if joining else ():
        wanted: dict[Node, str] = {}
        for node in reversed(graph.nodes):
            if node in joining:
                sides.mark(node, wanted.get(node, sides.AUTO))
            if group := sides.group_of(node):
                wanted.update((tensor.node, group) for tensor in node.inputs)
