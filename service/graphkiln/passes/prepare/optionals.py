"""Passes plain tensors from a branch to its gradient, where TensorFlow wraps each in an optional.

An optional lets the other branch return nothing. A cluster cannot hold one, so there the other
branch returns zeros, which the gradient never reads.
"""

from collections.abc import Hashable
from typing import NamedTuple

from graphkiln import dtypes
from graphkiln.analysis.loops import forwards, is_invariant, unwrapped
from graphkiln.ir import kinds, ports
from graphkiln.ir.builder import Builder
from graphkiln.ir.edits import become_stand_in
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.traversal import all_nodes
from graphkiln.ops.common import zeros
from graphkiln.passes.prepare.unused_variants import drop_unused_variants
from graphkiln.passes.unit import Unit

_WRAP, _UNWRAP = "OptionalFromValue", "OptionalGetValue"
_BRANCHING = kinds.IFS | kinds.CASES

_Taken = dict[Hashable, int]
"""By a branch's choice, which of its bodies runs."""


class _Stack(NamedTuple):
    """The list in which a loop keeps a value for its gradient."""

    forward: Node
    backward: Node
    pushed: Tensor
    limit: Tensor


def unwrap_optionals(unit: Unit) -> None:
    if any(node.op == _WRAP for node in all_nodes(unit.graph)):
        _Optionals(unit).unwrap()
        drop_unused_variants(unit.graph, unit.importer)
        unit.forget_facts()


class _Optionals:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._table = unit.inference.table
        self._graph_of = {node: graph for graph in unit.graph.walk() for node in graph.nodes}
        holders = [node for node in self._graph_of if node.op in _BRANCHING | kinds.WHILES]
        self._holders = {body: node for node in holders for body in node.bodies}
        self._passed = {
            arg: tensor
            for body, node in self._holders.items()
            for port, (arg, tensor) in enumerate(zip(body.args, ports.passed(node), strict=True))
            if node.op in _BRANCHING or is_invariant(node, port)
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
        for graph in self._unit.graph.walk():
            graph.sort()

    def _taken_around(self, node: Node) -> _Taken:
        graph = self._graph_of[node]
        if graph not in self._holders:
            return {}
        holder = self._holders[graph]
        taken = self._taken_around(holder)
        if holder.op in kinds.WHILES:
            return taken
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
            if forwards(tensor):
                tensor = node.inputs[tensor.port]
            elif node in self._passed:
                tensor = self._passed[node]
            elif node.op == _UNWRAP and (content := self._content(node.inputs[0], taken)):
                tensor = content
            elif stack := self._stack_of(tensor):
                tensor = stack.pushed
            elif body := self._body_taken(node, taken):
                tensor = body.results[tensor.port]
            else:
                break
        return tensor

    def _stack_of(self, popped: Tensor) -> _Stack | None:
        """If one loop pushes it once in each iteration, and the next pops it once in each."""
        pop = popped.node
        if (pop.op, popped.port) != ("TensorListPopBack", 1):
            return None
        backward, given = self._loop_around(pop)
        if backward is None or given.node.op not in kinds.WHILES:
            return None
        push = unwrapped(given.node.regions["body"][0].results[given.port]).node
        if push.op != "TensorListPushBack":
            return None
        forward, (empty, _) = self._loop_around(push)
        is_stack = forward is given.node and empty.op == "EmptyTensorList"
        return _Stack(given.node, backward, push.inputs[1], empty.inputs[1]) if is_stack else None

    def _loop_around(self, step: Node) -> tuple[Node | None, Tensor]:
        """The loop whose list only this op changes, and the list that it starts with."""
        body, arg = self._graph_of[step], step.inputs[0].node
        loop = self._holders.get(body)
        if loop and body in loop.regions.get("body", ()) and arg.op == kinds.ARG:
            port = body.args.index(arg)
            if unwrapped(body.results[port]) == Tensor(step):
                return loop, unwrapped(loop.inputs[port])
        return None, Tensor(step)

    def _beside(self, optional: Tensor, value: Tensor, taken: _Taken) -> Tensor:
        """Carries the value along the way that its optional came, into the optional's graph."""
        node = optional.node
        if node.op == _WRAP and node.inputs[0] == value:
            return value
        if forwards(optional) or node.op in (_WRAP, _UNWRAP):
            return self._beside(node.inputs[optional.port], value, taken)
        if (optional, value) not in self._carried:
            self._carried[optional, value] = self._through_a_port(optional, value, taken)
        return self._carried[optional, value]

    def _through_a_port(self, optional: Tensor, value: Tensor, taken: _Taken) -> Tensor:
        node = optional.node
        if stack := self._stack_of(optional):
            return self._through_a_stack(stack, self._beside(stack.pushed, value, taken))
        if node in self._passed:
            holder = self._holders[self._graph_of[node]]
            self._changed[holder] = None
            outside = self._beside(self._passed[node], value, taken)
            inside = ports.add_input(holder, outside, self._table)
            if holder.op in kinds.WHILES:
                ports.add_output(holder, inside, self._table)
            return inside[self._graph_of[node]]
        self._changed[node] = None
        chosen = self._body_taken(node, taken)
        results = {
            body: self._beside(body.results[optional.port], value, taken)
            if body is chosen
            else self._blank(body, node, value)
            for body in node.bodies
        }
        return ports.add_output(node, results, self._table)

    def _through_a_stack(self, stack: _Stack, value: Tensor) -> Tensor:
        forward, backward, table = stack.forward, stack.backward, self._table
        self._changed |= dict.fromkeys([forward, backward])
        outside, shape = self._graph_of[forward], table.of(value).shape
        build = self._builder(outside, forward)
        build.after([stack.limit.node])  # Which puts it in the loop's frame.
        sizes = build.const(shape, dtypes.INT32)
        empty = build.op("EmptyTensorList", sizes, stack.limit, element_dtype=value.dtype)
        outside.nodes += build.nodes

        (body,) = forward.regions["body"]
        build = self._builder(body, forward)
        longer = build.op("TensorListPushBack", ports.add_input(forward, empty, table)[body], value)
        body.nodes += build.nodes
        full = ports.add_output(forward, {body: longer}, table)

        (body,) = backward.regions["body"]
        build = self._builder(body, backward)
        taken = ports.add_input(backward, full, table)[body], build.const(shape, dtypes.INT32)
        shorter, popped = build.node("TensorListPopBack", *taken, element_dtype=value.dtype).outputs
        body.nodes += build.nodes
        ports.add_output(backward, {body: shorter}, table)
        return popped

    def _builder(self, graph: Graph, owner: Node) -> Builder:
        return Builder(self._unit.importer, self._unit.inference, graph, owner, "unwrapped")

    def _blank(self, body: Graph, holder: Node, value: Tensor) -> Tensor:
        """A size stays known if both branches give the same."""
        build = self._builder(body, holder)
        facts = self._table.of(value)
        blank = build.value(facts.value) if facts.value else zeros(build, facts)
        body.nodes += build.nodes
        return blank
