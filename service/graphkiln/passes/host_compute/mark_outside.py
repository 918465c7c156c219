"""Marks the ops of each cluster that XLA cannot compile with TensorFlow's results."""

from collections.abc import Iterator

from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import kinds
from graphkiln.ir.graph import Graph, Node
from graphkiln.ops.records import Action
from graphkiln.passes.compiled_calls import COMPILED
from graphkiln.passes.host_compute import host_assignment
from graphkiln.passes.host_compute.round_trips import automatic_names, rounds
from graphkiln.passes.unit import Unit


def mark_outside(unit: Unit, soft: bool) -> None:
    """Unless `soft`, an op that would need a mark is an error."""
    for call, _ in host_assignment.clusters_of(unit):
        (body,) = call.bodies
        if COMPILED in call.attrs and body.definition is None and body.result_names is None:
            continue  # An automatic cluster holds only what compiles, behind its guards.
        refused = list(_refused(body, unit))
        for node, reason in refused:
            if not soft and node.op not in kinds.PLUMBING:
                raise InvalidInput(
                    f"The cluster {quoted(call.name)} cannot hold {node} without a mark. {reason}"
                )
            host_assignment.mark(node)
        _, tied = host_assignment.host_bound(body)
        for node in tied:
            host_assignment.mark(node)
        if refused or tied:
            _name_groups(body)


def _refused(body: Graph, unit: Unit) -> Iterator[tuple[Node, str]]:
    """A branch, a loop or a call stays compiled around its host ops, if its ports allow."""
    checker, table = unit.checker, unit.inference.table
    for node in body.nodes:
        if host_assignment.group_of(node) or node.op == kinds.ARG:
            continue
        refusal = checker.refusals.get(node)
        if not node.regions:
            if refusal and refusal.code != "slower":
                yield node, refusal.reason
            elif guards := checker.rules.of(node, Action.GUARD):
                yield node, f"It keeps TensorFlow's behaviour: {guards[0].reason}."
        elif any(each.varies for each in (*table.inputs(node), *table[node])):
            yield node, "The shapes that it takes or gives depend on data."
        elif _has_opaque_condition(node):
            yield node, "XLA cannot take its condition."
        else:
            for inner in node.bodies:
                yield from _refused(inner, unit)


def _has_opaque_condition(node: Node) -> bool:
    if node.op in kinds.WHILES:
        return host_assignment.is_opaque(node.regions["cond"][0].results[0])
    return node.op in kinds.IFS and host_assignment.is_opaque(node.inputs[0])


def _name_groups(body: Graph) -> None:
    """Neighbours share a group, because each group costs a round trip."""
    graphs = list(host_assignment.compiled_graphs(body))
    names = automatic_names(
        {host_assignment.group_of(node) for graph in graphs for node in graph.nodes}
    )
    for graph in graphs:
        for group, nodes in rounds(graph, ()):
            name = next(names) if group == host_assignment.AUTO else group
            for node in nodes:
                host_assignment.mark(node, name)
