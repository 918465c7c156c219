"""Marks the ops of each cluster that XLA cannot compile."""

from graphkiln.analysis.op_table import Action
from graphkiln.ir import kinds
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.passes.outside import sides
from graphkiln.passes.unit import Unit


def mark_outside(unit: Unit) -> None:
    for call, (_, *around) in list(sides.cluster_calls(unit.graph)):
        (body,) = call.bodies
        refused = _refused(body, unit)
        for node in refused:
            sides.mark(node)
        _, tied = sides.host_bound(body)
        for node in tied:
            sides.mark(node)
        marked = {*refused, *tied}
        if _rename_changed(body, marked):
            for graph in around:
                if graph.is_as_submitted:
                    graph.name = ""


def _refused(body: Graph, unit: Unit) -> list[Node]:
    """A branch, a loop or a call stays compiled around its host ops, if its ports allow."""
    refusals, table = unit.checker.refusals, unit.inference.table
    found = []
    for node in body.nodes:
        if sides.group_of(node) or node.op == kinds.ARG:
            continue
        if not node.regions:
            # XLA's kernel for a guarded op leaves out a check, and here no guard stands before it.
            if node in refusals or unit.checker.treatments.of(node, Action.GUARD):
                found.append(node)
        elif any(each.varies for each in (*table.inputs(node), *table[node])) or any(
            sides.is_opaque(each) for each in _conditions(node)
        ):
            found.append(node)
        else:
            found += [each for inner in node.bodies for each in _refused(inner, unit)]
    return found


def _conditions(node: Node) -> list[Tensor]:
    if node.op in kinds.WHILES:
        return node.regions["cond"][0].results
    return node.inputs[:1] if node.op in kinds.IFS else []


def _rename_changed(body: Graph, marked: set[Node]) -> bool:
    """A submitted function is written as it came, unless it gives up its name."""
    inner = [_rename_changed(each, marked) for node in body.nodes for each in node.bodies]
    changed = any(inner) or not marked.isdisjoint(body.nodes)
    if changed and body.is_as_submitted:
        body.name = ""
    return changed
