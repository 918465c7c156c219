"""Clusters a graph, lowers each cluster, and clusters again without what XLA refuses."""

import time
from collections import Counter, defaultdict

from graphkiln import lowering
from graphkiln.analysis.compilability import Refusal
from graphkiln.errors import miscompiled
from graphkiln.ir import kinds, protos
from graphkiln.ir.graph import Graph, Node
from graphkiln.ir.serde.exporter import Exporter
from graphkiln.lowering import check_demands
from graphkiln.passes import encapsulate, user_marks
from graphkiln.passes.cluster import order_effects, repairs
from graphkiln.passes.cluster.bodies import extract_clusters
from graphkiln.passes.cluster.fences import add_fences
from graphkiln.passes.cluster.fresh_seeds import add_fresh_seed
from graphkiln.passes.cluster.policy import Clustering
from graphkiln.passes.cluster.raises import Raises, add_raises
from graphkiln.passes.compiled_calls import mark_compiled
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.group_checks import NODE_NAME
from graphkiln.passes.prepare.dataset_loops import OVER_A_DATASET
from graphkiln.passes.unit import Cluster, Unit
from graphkiln.tf_bridge.lowering import LoweringError

_PATIENT_ROUNDS = 16
_COMPILED = Refusal("control_flow", "It calls a function that is compiled already.")
_SEED = Refusal("hoisted", "It draws the seed of a cluster's unseeded draws.")


def cluster(unit: Unit, fences: bool) -> None:
    if outputs := user_marks.drop_marks(unit.graph, unit.importer):
        for output in outputs:
            unit.refusals.pop(output, None)
        unit.forget_facts()
    ClusterBuilder(unit, fences).build(unit.graph)


def _is_a_tight_loop(node: Node) -> bool:
    """Each round of a loop over a dataset is a step, as each call of a function is."""
    return node.op in kinds.WHILES and OVER_A_DATASET not in node.attrs


def canonical_function(subgraph: Subgraph) -> bytes:
    library = Exporter(canonical=True).library(subgraph.body, len(subgraph.required_by))
    return protos.serialize(library)


def lower_if_ready(cluster: Cluster, unit: Unit) -> None:
    """It is ready if the request has a target, and all its shapes and constants are known."""
    subgraph, table = cluster.subgraph, cluster.table
    inputs = [table.of(tensor) for tensor in subgraph.inputs]
    values = tuple(each.value for each in inputs[: len(subgraph.required_by)] if each.value)
    ready = len(values) == len(subgraph.required_by) and all(each.is_static for each in inputs)
    if not unit.options.targets or not ready:
        return
    key = (cluster.function, tuple(each.spec for each in inputs), values)
    started = time.perf_counter()
    try:
        if key not in unit.lowered:
            check_demands(subgraph.body, table)
            unit.progress(f"lowering a cluster of {len(subgraph.members)} ops")
            unit.lowered[key] = lowering.lower(*key, unit.cache)
    finally:
        unit.lowering_seconds += time.perf_counter() - started
    cluster.lowered = unit.lowered[key]


class ClusterBuilder:
    """Replaces what compiles by calls, in a graph and in the bodies that stay on its host."""

    def __init__(self, unit: Unit, fences: bool) -> None:
        self._unit = unit
        self._fences = fences
        self._importer = unit.importer
        self._inference = unit.inference
        self._table = unit.inference.table
        self._checker = unit.checker
        self._refusals = unit.refusals
        self._guards = unit.guards
        self._options = unit.options
        self._raises: dict[Node, Raises] = {}
        self._seeds: dict[Node, list[Node]] = {}
        """Both by call."""

    def build(self, graph: Graph, repeats: bool = False) -> None:
        """`repeats` says that it is inside a loop which stays on the host."""
        clustering = Clustering(graph, self._table, self._checker, self._options.policy, repeats)
        order_effects.messages_first(graph)
        order_effects.checks_before_updates(graph, self._importer, self._table, clustering.context)
        order_effects.reads_before_updates(graph, self._table, clustering.context)
        self._unit.initializers |= clustering.hold_back()
        self._share_devices(graph, clustering)
        clusters = self._settle(graph, clustering)
        marked = self._names_of_whole_groups(graph, [each.subgraph for each in clusters])
        calls = {}
        for cluster in clusters:
            number = len(self._unit.clusters)
            name = marked.get(cluster.subgraph) or graph.fresh_name(f"cluster_{number}")
            call = calls[cluster.subgraph] = cluster.call
            # A marked group may have the name of an op, which its call must not be taken for.
            call.name, call.op = name, f"cluster_{number}"
            mark_compiled(call, len(cluster.subgraph.required_by))
            call.device = clustering.device(cluster.subgraph.members)
            self._unit.clusters.append(cluster)
        self._unit.unclustered.note(graph)
        graph.nodes += [node for call in calls.values() for node in self._seeds[call]]
        encapsulate.replace_by_calls(graph, calls, self._importer)
        self._note_calls(graph, calls)
        add_raises(graph, {call: self._raises[call] for call in calls.values()})
        graph.prune()
        for node in graph.nodes:
            if node.regions and (node.demanded or not user_marks.compiles_whole(node)):
                for body in node.bodies:
                    self.build(body, repeats or _is_a_tight_loop(node))

    def _note_calls(self, graph: Graph, calls: dict[Subgraph, Node]) -> None:
        """Keeps the analyses true for the passes that follow."""
        for subgraph, call in calls.items():
            self._table[call] = tuple(map(self._table.of, subgraph.outputs))
            self._refusals[call] = _COMPILED
        for stand_in in graph.kept:
            if stand_in not in self._table:
                self._inference.visit(stand_in)

    def _share_devices(self, graph: Graph, clustering: Clustering) -> None:
        """In a marked group that names one device, an op that names none goes there too."""
        members = [node for node in graph.nodes if node.demanded and node not in self._refusals]
        named: dict[str, set[str]] = defaultdict(set)
        if self._checker.homes:
            return
        for node in members:
            named[node.group].update(filter(None, [clustering.device([node])]))
        for node in members:
            if not node.device and len(named[node.group]) == 1:
                (node.device,) = named[node.group]

    def _names_of_whole_groups(
        self, graph: Graph, subgraphs: list[Subgraph]
    ) -> dict[Subgraph, str]:
        parts = Counter(each.members[0].group for each in subgraphs)
        parts.update(
            node.group
            for node in graph.nodes
            if node.group
            and node in self._refusals
            and node.op not in kinds.PLUMBING
            and not node.origin.added
        )
        wanted = {}
        for subgraph in subgraphs:
            group = subgraph.members[0].group
            name = user_marks.mark_name(group).lstrip("_")
            if parts[group] == 1 and NODE_NAME.fullmatch(name):
                wanted[subgraph] = (name, subgraph.members)
        names = encapsulate.call_names(graph, list(wanted.values())) if wanted else []
        return dict(zip(wanted, names, strict=True))

    def _settle(self, graph: Graph, clustering: Clustering) -> list[Cluster]:
        rounds = 0
        while True:
            rounds += 1
            groups, dissolved = clustering.clusters()
            if self._drop_idle_guards(graph, dissolved):
                continue
            subgraphs = extract_clusters(graph, groups, self._table)
            clusters = [self._cluster(subgraph, graph) for subgraph in subgraphs]
            lowered = [self._lower(each, clustering, rounds > _PATIENT_ROUNDS) for each in clusters]
            if all(lowered):
                self._refusals.update(dissolved)
                return clusters

    def _drop_idle_guards(self, graph: Graph, dissolved: dict[Node, Refusal]) -> bool:
        """An op that stays on the host makes its own checks."""
        idle = [
            node
            for node in (graph.nodes if self._guards else ())
            if node in self._guards and (node in self._refusals or node in dissolved)
        ]
        asserts = set()
        for node in idle:
            if node in dissolved:
                self._refusals[node] = dissolved[node]
            asserts.update(self._guards.pop(node))
            node.controls = [each for each in node.controls if each not in asserts]
        if asserts:
            graph.nodes = [node for node in graph.nodes if node not in asserts]
            graph.prune()
        return bool(asserts)

    def _cluster(self, subgraph: Subgraph, graph: Graph) -> Cluster:
        seed = add_fresh_seed(subgraph, graph, self._unit)
        raises = Raises(subgraph, self._unit)
        added = repairs.repair(subgraph.body, self._importer, self._inference, self._checker.rules)
        if self._fences:
            fenced = add_fences(subgraph, self._unit)
            added |= {new: added.get(old, old) for new, old in fenced.items()}
        originals = subgraph.originals
        originals.update({new: originals[old] for new, old in added.items() if old in originals})
        call = encapsulate.direct_call("", subgraph)  # It is named once the clusters are settled.
        self._seeds[call], self._raises[call] = seed, raises
        self._refusals.update(dict.fromkeys(seed, _SEED))
        return Cluster(subgraph, graph, self._table, call, canonical_function(subgraph))

    def _lower(self, cluster: Cluster, clustering: Clustering, impatient: bool) -> bool:
        """Returns False, having refused the ops to blame, if XLA cannot lower the cluster."""
        subgraph = cluster.subgraph
        try:
            lower_if_ready(cluster, self._unit)
        except LoweringError as error:
            blamed = subgraph.members if impatient else self._blamed(subgraph, error)
            clustering.refuse(blamed, Refusal("lowering_failed", error.reason))
            return False
        if cluster.lowered and (fault := self._unit.refuted.get(cluster.lowered.binding.key)):
            clustering.refuse(subgraph.members, Refusal("miscompiled", miscompiled(fault)))
            return False
        return True

    def _blamed(self, subgraph: Subgraph, error: LoweringError) -> list[Node]:
        """The op that the error names and its twins; failing that, the likeliest suspects."""
        nodes = subgraph.body.nodes
        position = error.blamed(len(nodes))
        named = None if position is None else subgraph.originals.get(nodes[position])
        if named is None or named.op in kinds.PLUMBING:
            return [node for node in subgraph.members if node.regions] or subgraph.members
        if named.regions:
            return [named]
        inputs = self._table.inputs(named)
        return [
            node
            for node in subgraph.members
            if (node.op, node.attrs) == (named.op, named.attrs)
            and self._table.inputs(node) == inputs
        ]
