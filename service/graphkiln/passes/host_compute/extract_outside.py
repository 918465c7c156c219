"""Extracts the marked ops of the clusters that a request's own passes have made."""

import re
from collections.abc import Hashable, Iterable

from graphkiln.analysis import deadness
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import kinds
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.passes.host_compute import host_assignment
from graphkiln.passes.host_compute.extraction import Extraction
from graphkiln.passes.host_compute.transfers import Transfers
from graphkiln.passes.unit import Unit

_CORE = re.compile(r"(.+):([0-9]{1,9})")
_PRIVATE_NAME = re.compile(r"_\w+", re.ASCII)


def extract_outside(unit: Unit, cluster_attribute: str, cores: str) -> None:
    if not _PRIVATE_NAME.fullmatch(cluster_attribute):
        raise InvalidInput(f"{quoted(cluster_attribute)} is not an attribute name like _xla.")
    core_of = _parse_cores(cores)
    calls: dict[Graph, list[Node]] = {}
    for call, graphs in host_assignment.clusters_of(unit):
        if any(map(host_assignment.holds_own_marks, call.bodies[0].walk())):
            calls.setdefault(graphs[-1], []).append(call)
    if not calls:
        return
    transfers, table = Transfers(unit.importer, unit.graph), unit.inference.table
    placed = {each.call: each for each in unit.clusters}
    for graph, listed in calls.items():
        _refuse_dead(graph, listed)
        extraction = Extraction(graph, transfers, table, cluster_attribute, core_of)
        for call in listed:
            bound, unmarked = host_assignment.host_bound(call.bodies[0])
            _refuse_tied(call, unmarked)
            _refuse_aliases(call, bound, table)
            part = placed.get(call)
            extraction.extract(call, bound, unmarked, part.subgraph if part else None)
            if part:
                part.function, part.lowered = b"", None
                inside = (node for body in call.bodies[0].walk() for node in body.nodes)
                part.table.update((node, table[node]) for node in inside if node in table)
        extraction.finish()


def _parse_cores(text: str) -> dict[str, int]:
    matches = [_CORE.fullmatch(each.strip()) for each in text.split(";") if each.strip()]
    if not all(matches):
        raise InvalidInput(f"The cores {quoted(text)} are not a list like first:0;second:1.")
    return {match[1]: int(match[2]) for match in matches if match}


def _refuse_dead(graph: Graph, calls: Iterable[Node]) -> None:
    live = deadness.liveness(graph)
    by_name = {node.name: node for node in graph.nodes}
    for call in calls if live else ():
        pivot = by_name.get(f"{call.name}/pivot")
        if live[call] != (live[pivot] if pivot else deadness.Liveness()):
            raise InvalidInput(
                f"The cluster {quoted(call.name)} lies in Switch and Merge control flow, so its "
                f"host side needs a node {quoted(call.name + '/pivot')} that runs when it does."
            )


def _refuse_tied(call: Node, unmarked: Iterable[Node]) -> None:
    for node in unmarked:
        if node.op not in kinds.IDENTITIES and node.op != "Const":
            raise InvalidInput(
                f"Node {node} of the cluster {quoted(call.name)} shares a string, a resource or a "
                "variant with the host, and no transfer can carry one. Mark it too, or run "
                "mark-outside first."
            )


def _refuse_aliases(call: Node, bound: set[Tensor], table: FactTable) -> None:
    on_host: dict[Hashable, bool] = {}
    for arg in call.bodies[0].args:
        variable, is_bound = table[arg][0].variable, Tensor(arg) in bound
        identity = variable.identity if variable else None
        if identity and on_host.setdefault(identity, is_bound) != is_bound:
            raise InvalidInput(
                f"The cluster {quoted(call.name)} and its host ops both use the variable "
                f"{quoted(arg.name)}, through two handles. Mark all of its ops, or none."
            )
