"""Splits a cluster's body, and the bodies within it, into a compiled half and a host half."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphkiln import dtypes, specs
from graphkiln.analysis import effects
from graphkiln.ir import attrs
from graphkiln.ir.edits import drop_attrs
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.signatures import SignatureNames
from graphkiln.ir.traversal import nested_nodes
from graphkiln.ir.values import Value
from graphkiln.passes.host_compute import host_assignment
from graphkiln.passes.host_compute.host_control_flow import Holders
from graphkiln.passes.host_compute.round_trips import Round, automatic_names, rounds
from graphkiln.passes.host_compute.shape_graphs import add_shape_graph
from graphkiln.passes.host_compute.transfers import (
    HAS_TRANSFER,
    Transfers,
    annotate,
    chain_tokens,
    function_attrs,
    renamed_results,
    types_of,
)
from graphkiln.passes.tf_compat.infer_shapes import INFERRED_SHAPES
from graphkiln.specs import Shape


@dataclass(eq=False)
class _Trip:
    """One round, on both sides."""

    compiled: Node
    """The XlaHostCompute, or the compiled branch, loop or call."""
    last: list[Node]
    """The host nodes whose end is the round's end."""


@dataclass(eq=False)
class _Halves:
    """One body while it is being split."""

    body: Graph
    host: Graph
    sent_back: dict[Node, list[Tensor]] = field(default_factory=dict)
    """The outputs that the compiled half reads."""
    awaited: set[Node] = field(default_factory=set)
    """What the compiled half waits for."""
    trips: dict[Node, _Trip] = field(default_factory=dict)
    moved: dict[Tensor, Tensor] = field(default_factory=dict)
    """What each half reads in place of a tensor; a tensor that is bound is the host's."""
    unfinished: list[_Trip] = field(default_factory=list)
    """The latest round that has effects, and those after it."""
    acted: _Trip | None = None


class Splitter:
    def __init__(
        self,
        call: Node,
        bound: set[Tensor],
        transfers: Transfers,
        table: FactTable,
        cluster_attribute: str,
        cores: Mapping[str, int],
    ) -> None:
        self._cluster = call.name
        self._bound = bound
        self._transfers = transfers
        self._table = table
        self._label = {cluster_attribute: attrs.encode("string", call.name)}
        self._cores = cores
        self._holders = Holders(call, bound, transfers, self.split)
        nodes = [
            node
            for graph in host_assignment.compiled_graphs(call.bodies[0])
            for node in graph.nodes
        ]
        self._updates = any(
            effects.is_update(node)
            for node in nodes
            if not node.regions and not host_assignment.group_of(node)
        )
        self._automatic = automatic_names(set(map(host_assignment.group_of, nodes)))

    def split(self, body: Graph, name: str, host_name: str) -> Graph:
        """Turns the body into the compiled function `name`, and returns its host half.

        Arguments and results that are bound to the host become that half's, after the key.
        """
        bound = self._bound
        host = self._transfers.host_function(
            host_name, [arg for arg in body.args if Tensor(arg) in bound]
        )
        result_names = renamed_results(body)
        body.name, body.attrs, body.definition = name, function_attrs(body), None
        self._copy_constants(body)
        halves = _Halves(body, host)
        self._note_needs(halves)
        planned = self._named(rounds(body, self._holders))
        for node in body.nodes:
            if host_assignment.group_of(node):
                node.name = host.fresh_name(node.name)
        unshaped: list[tuple[str, Node]] = []
        for each in planned:
            if all(self._is_literal(halves, node) for node in each.nodes):
                host.nodes += each.nodes
            elif each.group:
                unshaped += self._split_group(halves, each)
            else:
                self._split_holder(halves, each.nodes[0])

        named = list(zip(result_names, body.results, strict=True))
        host.results = [result for _, result in named if result in bound]
        host.result_names = [label for label, result in named if result in bound]
        body.results = [result for _, result in named if result not in bound]
        body.result_names = [label for label, result in named if result not in bound]
        self._part(halves)
        for function, send in unshaped:
            add_shape_graph(function, send, self._cluster, self._transfers, self._table)
        return host

    def _copy_constants(self, body: Graph) -> None:
        """XLA may have to know a constant's value, which it would not after a transfer."""
        copies: dict[Tensor, Tensor] = {}

        def compiled(tensor: Tensor) -> Tensor:
            source = tensor.node
            if (
                source.op != "Const"
                or not host_assignment.group_of(source)
                or tensor in self._bound
            ):
                return tensor
            if tensor not in copies:
                public = {key: value for key, value in source.attrs.items() if key[0] != "_"}
                copy = replace(source, name=body.fresh_name(source.name), attrs=public)
                copies[tensor], self._table[copy] = Tensor(copy), self._table[source]
            return copies[tensor]

        for node in body.nodes:
            if not host_assignment.group_of(node):
                node.inputs = [compiled(each) for each in node.inputs]
        body.results = [compiled(each) for each in body.results]
        body.nodes += [each.node for each in copies.values()]

    def _note_needs(self, halves: _Halves) -> None:
        compiled = [node for node in halves.body.nodes if not host_assignment.group_of(node)]
        read = [*(tensor for node in compiled for tensor in node.inputs), *halves.body.results]
        for tensor in dict.fromkeys(read):
            if tensor not in self._bound:
                halves.sent_back.setdefault(tensor.node, []).append(tensor)
        halves.awaited.update(each for node in compiled for each in node.controls)

    def _named(self, planned: list[Round]) -> list[Round]:
        """Numbers the automatic rounds, and the later parts of a group that had to be cut."""
        names, given = SignatureNames(), {each.group for each in planned}
        for group in given:
            names.unique(group)
        named = []
        for group, nodes in planned:
            name = group
            if group == host_assignment.AUTO:
                name = next(self._automatic)
            elif group and group not in given:
                name = names.unique(group)
            given.discard(group)
            named.append(Round(name, nodes))
        return named

    def _split_group(self, halves: _Halves, trip: Round) -> list[tuple[str, Node]]:
        """Returns the shape graph that it needs, if any, with the send to make it from."""
        (group, nodes), body, host, transfers = trip, halves.body, halves.host, self._transfers
        stem = transfers.key(f"{self._cluster}_{body.name}_{group}")
        key = f"host_compute_channel_{stem}"
        earlier = self._sources(halves, nodes)
        acts = any(inner.stateful for node in nodes for inner in nested_nodes(node))
        read = (tensor for node in nodes for tensor in node.inputs)
        inputs = list(dict.fromkeys(each for each in read if self._is_compiled(each)))
        outputs = [tensor for node in nodes for tensor in halves.sent_back.get(node, ())]
        shapes = [self._shape(each) for each in outputs]
        waits = [
            each for node in nodes for each in node.controls if not host_assignment.group_of(each)
        ]
        inner = {each for node in nodes for each in node.predecessors()}
        last = [node for node in nodes if node not in inner]
        members = set(nodes)
        first = [node for node in nodes if members.isdisjoint(node.predecessors())]

        made = len(host.nodes)
        if inputs or waits:
            receive = transfers.receive(host, f"outside_compilation_{stem}_recv", key, inputs)
            received = dict(zip(inputs, receive.outputs, strict=True))
            for node in nodes:
                node.inputs = [received.get(each, each) for each in node.inputs]
                if not all(map(host_assignment.group_of, node.controls)):
                    node.controls = [*filter(self._has_host_half, node.controls), receive]
        awaited = [node for node in nodes if node in halves.awaited]
        values = list(outputs)
        if self._updates or (acts and awaited):
            # The cluster must not go on, and write its variables, past a host op that fails.
            awaited += last
            if not values:
                values, shapes = [self._receipt(host, stem)], [()]
        unshaped = []
        if values or awaited:
            send = transfers.send(host, f"outside_compilation_{stem}_send", key, values)
            send.wait_for(awaited)
            if not all(map(specs.is_static, shapes)):
                function = transfers.function_name(f"_outside_compilation_shape_inference_{stem}")
                unshaped.append((function, send))
        host.nodes += nodes
        for node in host.nodes[made:]:
            drop_attrs(node, INFERRED_SHAPES)
            node.device = ""
            host_assignment.mark(annotate(node, self._label), group)

        earlier += self._keep_order(halves, first, acts)
        earlier = list(dict.fromkeys(earlier))
        compute = transfers.node(
            body,
            f"outside_compilation_{group}_host_compute",
            "XlaHostCompute",
            inputs,
            Tinputs=types_of(inputs),
            Toutputs=types_of(values),
            ancestors=[],
            shapes=[] if unshaped else shapes,
            shape_inference_graph=unshaped[0][0] if unshaped else "",
            key=key,
            tpu_core=self._cores.get(group, 0),
        )
        annotate(compute, {"_outside_compilation_subgraph": attrs.encode("string", group)})
        compute.wait_for(waits)
        chain_tokens(compute, earlier)
        body.effects[compute.name] = compute
        halves.moved.update(zip(outputs, compute.outputs, strict=False))
        self._table[compute] = tuple(map(self._table.of, outputs))
        self._record(halves, nodes, _Trip(compute, last), acts)
        return unshaped

    def _split_holder(self, halves: _Halves, node: Node) -> None:
        earlier = self._sources(halves, [node])
        acts = self._holders.acts(node)
        made = len(halves.host.nodes)
        compiled, twin, first = self._holders.split(node, halves.body, halves.host)
        for each in halves.host.nodes[made:]:
            host_assignment.mark(annotate(each, self._label), twin.name)
        twin.wait_for(filter(self._has_host_half, node.controls))
        earlier += self._keep_order(halves, [twin], acts)
        chain_tokens(first, list(dict.fromkeys(earlier)))
        on_host = [each for each in node.outputs if each in self._bound]
        others = [each for each in node.outputs if each not in self._bound]
        halves.moved.update(zip(on_host[::-1], twin.outputs[::-1], strict=False))
        halves.moved.update(zip(others, compiled.outputs, strict=True))
        self._table[compiled] = tuple(map(self._table.of, others))
        self._record(halves, [node], _Trip(compiled, [twin]), acts)

    def _is_literal(self, halves: _Halves, node: Node) -> bool:
        """A string that a host branch or loop is given needs no transfer."""
        is_free = not node.controls and node not in halves.awaited
        return node.op == "Const" and is_free and Tensor(node) in self._bound

    def _has_host_half(self, node: Node) -> bool:
        return bool(host_assignment.group_of(node)) or node in self._holders

    def _is_compiled(self, tensor: Tensor) -> bool:
        return tensor not in self._bound and not host_assignment.group_of(tensor.node)

    def _sources(self, halves: _Halves, nodes: Sequence[Node]) -> list[Node]:
        """The compiled halves of the rounds that an edge on the host leads from."""
        sources = [t.node for node in nodes for t in node.inputs if not self._is_compiled(t)]
        sources += [each for node in nodes for each in node.controls]
        return [halves.trips[each].compiled for each in sources if each in halves.trips]

    def _keep_order(self, halves: _Halves, first: Sequence[Node], acts: bool) -> list[Node]:
        """Effects run in the order of the rounds: the host cannot see edges through XLA's ops."""
        earlier = halves.unfinished if acts else [halves.acted] if halves.acted else []
        ends = [each for trip in earlier for each in trip.last]
        if len(ends) > 1:
            joined = self._transfers.node(halves.host, f"{self._cluster}_earlier", "NoOp")
            joined.wait_for(ends)
            ends = [joined]
            if not acts:
                earlier[0].last = ends
        for node in first:
            node.wait_for(ends)
        return [trip.compiled for trip in earlier]

    def _record(self, halves: _Halves, nodes: Sequence[Node], trip: _Trip, acts: bool) -> None:
        halves.trips.update(dict.fromkeys(nodes, trip))
        if acts:
            halves.acted, halves.unfinished = trip, []
        halves.unfinished.append(trip)

    def _receipt(self, host: Graph, stem: str) -> Tensor:
        """A transfer of no tensors does not make XLA wait."""
        name, value = f"outside_compilation_{stem}_done", Value.of(True, dtypes.BOOL)
        return Tensor(self._transfers.node(host, name, "Const", dtype=dtypes.BOOL, value=value))

    def _shape(self, tensor: Tensor) -> Shape:
        stored = tensor.node.attr(INFERRED_SHAPES)
        if isinstance(stored, tuple) and len(stored) == len(tensor.node.dtypes):
            shape = stored[tensor.port]
            if isinstance(shape, tuple) and specs.is_static(shape):
                return shape
        facts = self._table.of(tensor)
        return facts.shape if facts.proven else None

    def _part(self, halves: _Halves) -> None:
        """Takes the host's nodes out of the body, and joins up each half."""
        body, host, trips = halves.body, halves.host, halves.trips
        lifted = {node for node in host.nodes if node not in trips}
        body.args = [arg for arg in body.args if arg not in lifted]
        body.nodes = [node for node in body.nodes if node not in trips and node not in lifted]
        for node in body.nodes:
            node.controls = [each for each in node.controls if each not in lifted]
        body.effects = {name: node for name, node in body.effects.items() if node not in lifted}
        body.rewire(halves.moved, {node: trip.compiled for node, trip in trips.items()})
        body.effects = {node.name: node for node in body.effects.values()}
        body.sort()
        twins = {node: trips[node].last[0] for node in trips if node in self._holders}
        host.rewire({t: new for t, new in halves.moved.items() if t in self._bound}, twins)
        host.sort()
        used = {each for node in host.nodes for each in node.predecessors()} | set(host.args)
        host.effects = {n.name: n for n in host.nodes if HAS_TRANSFER in n.attrs or n not in used}
