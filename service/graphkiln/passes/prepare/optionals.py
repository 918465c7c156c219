"""Passes plain tensors from a branch to its gradient, where TensorFlow wraps each in an optional.

An optional lets the other branch return nothing. A cluster cannot hold one, so there the other
branch returns zeros, which the gradient never reads.
"""

from collections.abc import Hashable

from graphkiln import dtypes
from graphkiln.ir import kinds, ports
from graphkiln.ir.builder import Builder
from graphkiln.ir.edits import become_stand_in
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.traversal import all_nodes
from graphkiln.ops.common import zeros
from graphkiln.passes.unit import Unit

_WRAP, _UNWRAP = "OptionalFromValue", "OptionalGetValue"
_BRANCHING = kinds.IFS | kinds.CASES

_Taken = dict[Hashable, int]
"""By a branch's choice, which of its bodies runs."""


def unwrap_optionals(unit: Unit) -> None:
    if any(node.op == _WRAP for node in all_nodes(unit.graph)):
        _Optionals(unit).unwrap()
        while _drop_unused_variants(unit):
            pass
        unit.forget_facts()


class _Optionals:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._table = unit.inference.table
        self._graph_of = {node: graph for graph in unit.graph.walk() for node in graph.nodes}
        branches = [node for node in self._graph_of if node.op in _BRANCHING]
        self._holders = {body: node for node in branches for body in node.bodies}
        self._passed = {
            arg: tensor
            for body, node in self._holders.items()
            for arg, tensor in zip(body.args, ports.passed(node), strict=True)
        }
        self._carried: dict[tuple[Tensor, Tensor], Tensor] = {}
        self._changed: dict[Node, None] = {}

    def unwrap(self) -> None:
        found = {}
        for node in self._graph_of:
            if node.op == _UNWRAP and len(node.dtypes) == 1 and node.dtypes[0] in dtypes.NUMERIC:
                taken = self._taken_around(node)
                value = self._content(node.inputs[0], taken)
                if value and value.dtype == node.dtypes[0] and self._table.of(value).is_certain:
                    found[node] = self._beside(node.inputs[0], value, taken)
        for node, tensor in found.items():
            become_stand_in(node, [tensor], self._unit.importer)
        for node in self._changed:
            ports.retype(node, self._unit.importer)

    def _taken_around(self, node: Node) -> _Taken:
        graph = self._graph_of[node]
        if graph not in self._holders:
            return {}
        holder = self._holders[graph]
        taken = self._taken_around(holder)
        return taken | {self._choice(holder, taken): holder.bodies.index(graph)}

    def _content(self, optional: Tensor, taken: _Taken) -> Tensor | None:
        maker = self._source(optional, taken).node
        return maker.inputs[0] if maker.op == _WRAP and len(maker.inputs) == 1 else None

    def _body_taken(self, node: Node, taken: _Taken) -> Graph | None:
        if node.op not in _BRANCHING:
            return None
        position = taken.get(self._choice(node, taken))
        return None if position is None else node.bodies[position]

    def _choice(self, branch: Node, taken: _Taken) -> Hashable:
        """Equal for branches that always go the same way."""
        return self._source(branch.inputs[0], taken), branch.op in kinds.IFS, len(branch.bodies)

    def _source(self, tensor: Tensor, taken: _Taken) -> Tensor:
        """Looks back as far as it is known which way each branch went."""
        while tensor not in self._unit.graph.feeds:
            node = tensor.node
            if node.op == "Identity":
                tensor = node.inputs[0]
            elif node in self._passed:
                tensor = self._passed[node]
            elif node.op == _UNWRAP and (content := self._content(node.inputs[0], taken)):
                tensor = content
            elif body := self._body_taken(node, taken):
                tensor = body.results[tensor.port]
            else:
                break
        return tensor

    def _beside(self, optional: Tensor, value: Tensor, taken: _Taken) -> Tensor:
        """Carries the value along the way that its optional came, into the optional's graph."""
        node = optional.node
        if node.op == _WRAP and node.inputs[0] == value:
            return value
        if node.op in ("Identity", _WRAP, _UNWRAP):
            return self._beside(node.inputs[0], value, taken)
        if (optional, value) not in self._carried:
            self._carried[optional, value] = self._through_a_port(optional, value, taken)
        return self._carried[optional, value]

    def _through_a_port(self, optional: Tensor, value: Tensor, taken: _Taken) -> Tensor:
        node = optional.node
        if node in self._passed:
            holder = self._holders[self._graph_of[node]]
            self._changed[holder] = None
            outside = self._beside(self._passed[node], value, taken)
            return ports.add_input(holder, outside, self._table)[self._graph_of[node]]
        self._changed[node] = None
        chosen = self._body_taken(node, taken)
        results = {
            body: self._beside(body.results[optional.port], value, taken)
            if body is chosen
            else self._blank(body, node, value)
            for body in node.bodies
        }
        return ports.add_output(node, results, self._table)

    def _blank(self, body: Graph, holder: Node, value: Tensor) -> Tensor:
        """A size stays known if both branches give the same."""
        build = Builder(self._unit.importer, self._unit.inference, body, holder, "absent")
        facts = self._table.of(value)
        blank = build.value(facts.value) if facts.value else zeros(build, facts)
        body.nodes += build.nodes
        return blank


def _drop_unused_variants(unit: Unit) -> bool:
    """From the inputs and outputs of branches. Returns whether there were any."""
    has_dropped = False
    for graph in unit.graph.walk():
        graph.prune()
        used = _used(graph)
        moved: dict[Tensor, Tensor] = {}
        changed = []
        for node in (each for each in graph.nodes if each.op in _BRANCHING):
            read = {each for body in node.bodies for each in _used(body)}
            outputs = [e for e in node.outputs if e.dtype != dtypes.VARIANT or e in used]
            inputs = [
                position
                for position, tensor in enumerate(ports.passed(node))
                if tensor.dtype != dtypes.VARIANT
                or any(Tensor(body.args[position]) in read for body in node.bodies)
            ]
            if (len(inputs) + 1, len(outputs)) != (len(node.inputs), len(node.dtypes)):
                moved |= {each: Tensor(node, port) for port, each in enumerate(outputs)}
                ports.keep_only(node, inputs, [each.port for each in outputs])
                changed.append(node)
        graph.rewire(moved, {})
        for node in changed:
            ports.retype(node, unit.importer)
        has_dropped |= bool(changed)
    return has_dropped


def _used(graph: Graph) -> set[Tensor]:
    awaited = (each for node in graph.nodes for each in node.controls if each.op == kinds.ARG)
    whole = (*graph.kept, *(each.node for each in graph.feeds), *awaited)
    return {
        *graph.results,
        *(each for node in graph.nodes for each in node.inputs),
        *(each for node in whole for each in node.outputs),
    }
