"""Chooses clusters as the automatic pipeline does, and only writes TensorFlow's marks for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from graphkiln.analysis import scopes
from graphkiln.analysis.compilability import Refusal
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs, kinds
from graphkiln.ir.builder import Builder
from graphkiln.ir.edits import drop_attrs
from graphkiln.ir.graph import Graph, Node
from graphkiln.ir.traversal import all_nodes, nested_nodes, readers, sources_of
from graphkiln.ops.records import Action
from graphkiln.passes.cluster import order_effects
from graphkiln.passes.cluster.policy import Clustering
from graphkiln.passes.prepare import guards
from graphkiln.passes.tf_compat import cluster_splits
from graphkiln.passes.unit import Unit
from graphkiln.passes.user_marks import CLUSTER, TPU_LAUNCHES

_ALREADY_CLUSTERED = "_XlaAlreadyClustered"
_CONTROL_FLOW = kinds.IFS | kinds.CASES | kinds.WHILES
_UNLIMITED = 10**9

_UNASKED = Refusal("marked", "With global_jit=false, only ops that ask for it are compiled.")
_UNLISTED = Refusal("marked", "It is not among the ops that the request lists.")
_TOO_SMALL = Refusal("too_small", "Its cluster would hold fewer ops than min_size.")
_LONE_FILL = Refusal("too_small", "Only ops outside its cluster read it, so it would be copied.")


@dataclass(frozen=True)
class _Parameters:
    min_size: int
    max_size: int
    global_jit: bool
    along_edges: bool
    resource_order: bool
    ops: frozenset[str]


def mark_for_compilation(
    unit: Unit,
    min_size: int,
    max_size: int,
    global_jit: bool,
    along_edges: bool,
    resource_order: bool,
    ops: str,
) -> None:
    listed = frozenset(ops.split("+") if ops else ())
    given = _Parameters(
        min_size, max_size or _UNLIMITED, global_jit, along_edges, resource_order, listed
    )
    if unknown := sorted(op for op in given.ops if op not in unit.importer.library.registry):
        raise InvalidInput(f"The parameter ops names {quoted(unknown[0])}, which is no op.")
    nodes = list(all_nodes(unit.graph))
    if any(_ALREADY_CLUSTERED in node.attrs or node.op in TPU_LAUNCHES for node in nodes):
        return
    if any(node.op == kinds.CLUSTER_OUTPUT for node in unit.graph.nodes):
        raise InvalidInput(
            "The graph has explicit computations, so mark-for-compilation needs "
            "encapsulate-computations and launch-computations before it."
        )
    taken = {node.name for node in nodes}
    names = (f"cluster_{number}" for number in count())
    free = (name for name in names if name not in taken and name not in unit.importer.library)
    _mark(unit, unit.graph, given, free)


def _mark(unit: Unit, graph: Graph, given: _Parameters, names: Iterator[str]) -> None:
    for node in graph.nodes:
        # Half of an earlier choice could close a cycle with the new one.
        if CLUSTER in node.attrs:
            drop_attrs(node, CLUSTER)
    for members in _Chooser(unit, graph, given).clusters():
        marks = {
            CLUSTER: attrs.encode("string", next(names)),
            _ALREADY_CLUSTERED: attrs.encode("bool", True),
        }
        for node in members:
            node.attrs = {**node.attrs, **marks}
    for node in graph.nodes:
        if node.op in _CONTROL_FLOW and CLUSTER not in node.attrs:
            for body in node.bodies:
                if not body.is_as_submitted:
                    _mark(unit, body, given, names)


class _Chooser:
    def __init__(self, unit: Unit, graph: Graph, given: _Parameters) -> None:
        self._unit = unit
        self._graph = graph
        self._given = given
        checker, self._refusals = unit.checker, unit.refusals
        for node in graph.nodes:
            if node not in self._refusals and (refusal := next(self._objections(node), None)):
                self._refusals[node] = refusal
        self._clustering = Clustering(graph, unit.inference.table, checker, unit.options.policy)
        self._readers: dict[Node, list[Node]] = {}

    def clusters(self) -> list[list[Node]]:
        graph, clustering, table = self._graph, self._clustering, self._unit.inference.table
        order_effects.checks_before_updates(graph, self._unit.importer, table, clustering.context)
        order_effects.reads_before_updates(graph, table, clustering.context)
        self._unit.initializers |= clustering.hold_back()
        self._readers = readers(graph.nodes, sources_of)
        scope = scopes.INTERNAL if self._given.global_jit else scopes.USER
        groups = clustering.groups([scope], self._divide)
        clusters = [each for each in map(self._trimmed, groups) if each]
        return self._with_constants(clusters)

    def _objections(self, node: Node) -> Iterator[Refusal]:
        """What stands against marking a node that the automatic pipeline would compile."""
        unit, given = self._unit, self._given
        if not given.global_jit and not _asks(node) and "XLA_" not in node.device:
            yield _UNASKED
        if given.ops and node.op not in given.ops and node.op not in kinds.PLUMBING:
            yield _UNLISTED
        for inner in nested_nodes(node):
            lacking = unit.checker.rules.of(inner, Action.REPAIR)
            for each in unit.checker.rules.of(inner, Action.GUARD):
                trial = Builder(unit.importer, unit.inference, self._graph, inner, "trial")
                if inner not in unit.guards and guards.guard(trial, inner, each):
                    lacking.append(each)
            for each in lacking:
                yield Refusal("differs", f"It keeps TensorFlow's behaviour: {each.reason}.")

    def _divide(self, group: list[Node]) -> list[list[Node]]:
        given, parts = self._given, [group]
        if given.resource_order:
            parts = cluster_splits.by_resource_order(group)
        if given.along_edges:
            device = self._clustering.device(group)

            def is_foreign(node: Node) -> bool:
                return bool(device) and node not in self._refusals and not self._suits(node, device)

            parts = [
                p for each in parts for p in cluster_splits.before_other_devices(each, is_foreign)
            ]
            parts = [part for each in parts for part in cluster_splits.along_edges(each)]
        parts = [part for each in parts for part in cluster_splits.by_size(each, given.max_size)]
        if given.along_edges:
            parts = [part for each in parts for part in cluster_splits.along_edges(each)]
        return parts

    def _suits(self, node: Node, device: str) -> bool:
        return self._clustering.device([node]) in ("", device)

    def _trimmed(self, group: list[Node]) -> list[Node]:
        """What is worth marking of it."""
        inside = set(group)
        lone = {n for n in group if n.op == "Fill" and inside.isdisjoint(self._readers[n])}
        members = [node for node in group if node not in lone]
        self._clustering.refuse(lone, _LONE_FILL)
        size = sum(node.op not in ("Identity", "Const") for node in members)
        if size >= self._given.min_size or any(n.regions or _asks(n) for n in members):
            return members
        self._clustering.refuse(members, _TOO_SMALL)
        return []

    def _with_constants(self, clusters: list[list[Node]]) -> list[list[Node]]:
        """A constant joins the cluster that alone reads it, and is an argument of any other."""
        home = {node: index for index, members in enumerate(clusters) for node in members}
        devices = [self._clustering.device(members) for members in clusters]
        exposed = {*self._graph.kept, *(tensor.node for tensor in self._graph.results)}
        for node in self._graph.nodes:
            if node.op != "Const" or node in home or node in self._refusals:
                continue
            homes = {home.get(reader) for reader in self._readers[node]}
            if homes <= {None} and _asks(node):
                clusters.append([node])
            elif len(homes) == 1 and (index := homes.pop()) is not None and node not in exposed:
                fits = len(clusters[index]) < self._given.max_size
                if fits and self._suits(node, devices[index]):
                    clusters[index].append(node)
        return clusters


def _asks(node: Node) -> bool:
    return node.jit or node.demanded or node.attr("_XlaCompile") is True
