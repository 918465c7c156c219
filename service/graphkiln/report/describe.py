"""Describes the clusters, and explains each op that is not in one."""

import logging
from collections.abc import Iterator, Mapping

from graphkiln import dtypes
from graphkiln.analysis.compilability import Refusal
from graphkiln.ir import kinds
from graphkiln.ir.debug_info import Stack
from graphkiln.ir.facts import feeds_of
from graphkiln.ir.graph import Graph, Node
from graphkiln.passes.unit import Cluster, Encapsulated, Unit
from graphkiln.report.grouping import host_groups
from graphkiln.report.in_place import updates_in_place
from graphkiln.report.op_locations import OpLocations
from graphkiln.report.workload import Workload
from graphkiln_client.v1 import report_pb2

_log = logging.getLogger(__name__)


def describe(
    unit: Unit, function_names: Mapping[Graph, str], with_stacks: bool = True
) -> report_pb2.Report:
    report = report_pb2.Report()
    placed = [each for each in unit.clusters if each.subgraph.body in function_names]
    for each in placed:
        report.clusters.append(_cluster(each, function_names))
        report.compiled_op_count += sum(
            node.op not in kinds.PLUMBING for node in submitted_nodes(each.subgraph.members)
        )
    report.control_edges.extend(_control_edges(unit, function_names))
    host = _host_nodes(unit)
    for node, refusal in host.items():
        report.host_ops.append(_host_op(node, refusal, node.origin.stack if with_stacks else ()))
        if refusal.code != "guard":
            report.host_ops[-1].node = unit.submitted_names.get(node, node.name)
    try:
        _add_groups(report, OpLocations(unit, placed, host, with_stacks))
    except Exception:
        # A job needs its result, and can do without advice.
        _log.exception("The host ops could not be grouped.")
    return report


def _add_groups(report: report_pb2.Report, locations: OpLocations) -> None:
    workload = Workload(locations)
    report.compiled_flops = workload.compiled_flops
    report.host_flops = sum(workload.host_flops.values())
    report.unsized_op_count = workload.unsized_count
    report.groups.extend(host_groups(locations, workload, [each.name for each in report.clusters]))


def _host_nodes(unit: Unit) -> dict[Node, Refusal]:
    """The nodes of the rewritten graph that the report's `host_ops` describe, in their order."""
    guarded = {check: node for node, checks in unit.guards.items() for check in checks}
    found = {}
    for node in _on_host(unit.graph, {each.call for each in unit.clusters}):
        if node in guarded:
            reason = f"It checks the inputs of {guarded[node]}, which XLA's kernel would not do."
            found[node] = Refusal("guard", reason)
        elif node.op not in kinds.PLUMBING and not node.origin.added and node in unit.refusals:
            found[node] = unit.refusals[node]
    return found


def _control_edges(
    unit: Unit, function_names: Mapping[Graph, str]
) -> Iterator[report_pb2.ControlEdge]:
    calls = dict(unit.encapsulated)
    for each in unit.clusters:
        subgraph = each.subgraph
        calls[subgraph.body] = Encapsulated(each.graph, each.call, subgraph.waits, subgraph.awaited)
    for body, (graph, call, waits, awaited) in calls.items():
        if body not in function_names:
            continue
        for direction, edges in (("in", waits), ("out", awaited)):
            for source, waiter in dict.fromkeys(edges):
                yield report_pb2.ControlEdge(
                    call=call.name,
                    caller=function_names.get(graph, ""),
                    source=source.name,
                    waiter=waiter.name,
                    direction=direction,
                )


def submitted_nodes(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        if not node.origin.added and node.op != kinds.ARG:
            yield node
        for body in node.bodies:
            yield from submitted_nodes(body.nodes)


def _on_host(graph: Graph, calls: set[Node]) -> Iterator[Node]:
    for node in graph.nodes:
        if node not in calls:
            yield node
            for body in node.bodies:
                yield from _on_host(body, calls)


def _cluster(placed: Cluster, function_names: Mapping[Graph, str]) -> report_pb2.Cluster:
    subgraph, lowered, table = placed.subgraph, placed.lowered, placed.table
    cluster = report_pb2.Cluster(
        name=placed.call.name,
        function=function_names[subgraph.body],
        caller=function_names.get(placed.graph, ""),
        device=placed.call.device,
        nodes=[node.name for node in submitted_nodes(subgraph.members)],
        binding=lowered.binding if lowered else None,
        in_place=updates_in_place(subgraph, table),
    )
    lacking = []
    for position, (source, passed) in enumerate(
        zip(subgraph.inputs, placed.call.inputs, strict=True)
    ):
        facts = table.of(source)
        argument = cluster.arguments.add(name=passed.name, kind="argument", spec=str(facts.spec))
        if position < len(subgraph.required_by):
            argument.kind, argument.required_by = "constant", subgraph.required_by[position]
        elif facts.dtype == dtypes.RESOURCE:
            argument.kind = "resource"
        if not facts.is_static or (argument.kind == "constant" and not facts.value):
            lacking.append(facts)
    cluster.missing_feeds.extend(feeds_of(lacking))
    cluster.fixed_inputs = not lacking and all(table.of(each).proven for each in subgraph.inputs)
    for tensor in subgraph.outputs:
        cluster.results.add(name=tensor.name, spec=str(table.of(tensor).spec))
    return cluster


def _host_op(node: Node, refusal: Refusal, stack: Stack) -> report_pb2.HostOp:
    return report_pb2.HostOp(
        node=node.name,
        op=node.op,
        code=refusal.code,
        reason=refusal.reason,
        stack=[report_pb2.Frame(**frame._asdict()) for frame in stack],
        calls=[report_pb2.Call(**call._asdict()) for call in node.origin.calls],
    )
