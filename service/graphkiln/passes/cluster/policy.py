"""Decides which nodes of one graph go into which cluster, and why the others do not."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain

from graphkiln import dtypes
from graphkiln.analysis import batch_norms, checks, deadness, devices, effects, roots, scopes
from graphkiln.analysis.compilability import RESERVE_SPACE, Compilability, Refusal
from graphkiln.ir import kinds
from graphkiln.ir.facts import FactTable, Variable
from graphkiln.ir.graph import Graph, Node
from graphkiln.ir.traversal import connected, nested_nodes
from graphkiln.ops import registry
from graphkiln.passes.cluster import costs
from graphkiln.passes.cluster.partition import partition

_SMALLEST_CHEAP_CLUSTER = 4
_LOCAL_TASK = re.compile(r"/job:localhost|/replica:0|/task:0")
_SHORT_DEVICE = re.compile(r"/(?:device:)?(cpu|gpu):", re.IGNORECASE)

_OUTSIDE = Node("", "")

_INITIALIZER = Refusal("initializer", "It initializes a variable, which happens only once.")
_HOISTED = Refusal(
    "hoisted", "It prepares a check or a random draw, which would otherwise split a cluster."
)
LIST_AT_EDGE = Refusal(
    "tensor_list", "Its tensor list is also used outside the cluster, and cannot cross its edge."
)
_HANDLE_AT_EDGE = Refusal("resource", "It hands on a resource, which a cluster cannot return.")
_TOO_SMALL = Refusal(
    "too_small", "Its cluster would hold only a few cheap ops; policy=all compiles those too."
)
_LOSES = Refusal(
    "too_small",
    "Its loop stays on the host, and its cluster would cost each iteration more than it saves.",
)
_AHEAD = Refusal("guard", "It needs nothing of a cluster, and so can raise before one runs.")
_NO_SEED = Refusal("control_flow", "Among Switch and Merge, its cluster could be given no seed.")
_MAY_INITIALIZE = Refusal(
    "resource", "It follows a check, and may give a variable its first value."
)
_NO_WORK = Refusal("too_small", "Its cluster would compute nothing.")
_TANGLED = Refusal("control_flow", "A loop of the graph depends on its own result.")

BYSTANDERS = ("too_small", "hoisted")
"""The codes of the host ops that XLA could compile as they are."""


class Clustering:
    def __init__(
        self,
        graph: Graph,
        table: FactTable,
        checker: Compilability,
        policy: str,
        repeats: bool = False,
    ) -> None:
        self._graph = graph
        self._table = table
        self._refusals = checker.refusals
        self._homes = checker.homes
        self._rules = checker.rules
        self._repeats = repeats
        self._policy = policy
        self._live = deadness.liveness(graph)
        self._needed_by = roots.needed_by_fetches(graph, self._is_harmless)

    def context(self, node: Node) -> Hashable:
        """Equal for nodes that run whenever the other does."""
        return self._needed_by.get(node), self._live.get(node)

    def refuse(self, nodes: Iterable[Node], refusal: Refusal) -> None:
        for node in nodes:
            self._refusals.setdefault(node, refusal)

    def hold_back(self) -> set[Node]:
        """Refuses what could compile, but belongs on this graph's host. Returns what runs once."""
        graph = self._graph
        self._live = deadness.liveness(graph)
        initializers = roots.initializers(graph)
        self.refuse(initializers, _INITIALIZER)
        if self._live:
            self.refuse(filter(self._rules.draws_unseeded, graph.nodes), _NO_SEED)
        if not graph.is_function:
            self.refuse(self._first_assignments(), _MAY_INITIALIZE)
        light = self._light_nodes()
        self.refuse((n for n in light if n.op == "Assert" and n.origin.added), _AHEAD)
        self.refuse(self._preparations(light), _HOISTED)
        used = [t for node in graph.nodes for t in node.inputs] + graph.results
        used += [tensor for node in graph.kept for tensor in node.outputs]
        self.refuse((t.node for t in used if t.dtype == dtypes.RESOURCE), _HANDLE_AT_EDGE)
        self.refuse(graph.args, _NO_WORK)
        return initializers

    def clusters(self) -> tuple[list[list[Node]], dict[Node, Refusal]]:
        """Returns the clusters under the present refusals, and the nodes too few to make one."""
        groups = self.groups((scopes.USER, scopes.INTERNAL))
        verdicts = [self._not_worth_it(group) for group in groups]
        pairs = list(zip(groups, verdicts, strict=True))
        dissolved = {node: verdict for group, verdict in pairs if verdict for node in group}
        return [group for group, verdict in pairs if not verdict], dissolved

    def groups(
        self,
        scope_attrs: Sequence[str],
        divide: Callable[[list[Node]], list[list[Node]]] = lambda group: [group],
    ) -> list[list[Node]]:
        """The largest sets that may be clusters. `divide` cuts one up without making a cycle."""
        norms = batch_norms.pairs(self._graph) if self._homes else ()
        tied = [(each, LIST_AT_EDGE) for each in _list_bundles(self._graph)]
        tied += [
            (each, RESERVE_SPACE)
            for each in connected(norms)
            if any(map(self._rules.for_gpu, each))
        ]
        while True:
            for bundle, refusal in tied:
                if any(node in self._refusals or node is _OUTSIDE for node in bundle):
                    self.refuse(bundle, refusal)
            tied = [(bundle, why) for bundle, why in tied if bundle[0] not in self._refusals]
            settings = self._settings(scope_attrs)
            colours = self._colours(settings)
            groups = partition(self._graph, colours, self._live, [bundle for bundle, _ in tied])
            if groups is None:
                self.refuse(colours, _TANGLED)
                return []
            groups = [part for each in self._with_tails(groups, settings) for part in divide(each)]
            group_of = {node: index for index, group in enumerate(groups) for node in group}
            torn = [(each, why) for each, why in tied if len(set(map(group_of.get, each))) > 1]
            if not torn:
                return groups
            for bundle, refusal in torn:
                self.refuse(bundle, refusal)

    def device(self, members: list[Node]) -> str:
        """Where a cluster's call goes."""
        if self._homes:
            return str(devices.common_device(members))
        return next(filter(None, map(_spelled_device, members)), "")

    def _home(self, node: Node) -> Hashable:
        return self._homes.of(node) if self._homes else _canonical(_spelled_device(node))

    def _settings(self, scope_attrs: Sequence[str]) -> dict[Node, Hashable]:
        """What the members of a cluster have in common, besides the roots that need them."""
        graph = self._graph
        waits = blocking_ancestry(graph)
        candidates = [node for node in graph.nodes if node not in self._refusals]
        scope = scopes.joined(candidates, scope_attrs)
        return {
            n: (self._home(n), self._live.get(n), waits.get(n), n.group or scope.get(n))
            for n in candidates
        }

    def _colours(self, settings: dict[Node, Hashable]) -> dict[Node, int]:
        palette: dict[Hashable, int] = {}
        return {
            node: palette.setdefault((setting, self._needed_by.get(node)), len(palette))
            for node, setting in settings.items()
        }

    def _with_tails(
        self, groups: list[list[Node]], settings: dict[Node, Hashable]
    ) -> list[list[Node]]:
        """A few cheap ops that only one fetch needs join the cluster whose results they finish.

        They need nothing else and cannot fail, so the other fetches do not notice them.
        """
        if not self._needed_by:
            return groups
        home = {node: index for index, group in enumerate(groups) for node in group}
        for index, group in enumerate(groups):
            if not _is_slight(group) or not all(map(self._cannot_fail, group)):
                continue
            sources = {n for node in group for n in node.predecessors() if home.get(n) != index}
            sources -= {n for n in sources if n.op == "Const" and n in settings and not n.controls}
            homes = {home.get(source) for source in sources}
            host = homes.pop() if len(homes) == 1 else None
            if host is not None and settings[groups[host][0]] == settings[group[0]]:
                home.update(dict.fromkeys(group, host))
        joined: dict[int, list[Node]] = {}
        for node in self._graph.nodes:
            if node in home:
                joined.setdefault(home[node], []).append(node)
        return list(joined.values())

    def _cannot_fail(self, node: Node) -> bool:
        tensors = (*self._table.inputs(node), *self._table[node])
        return self._is_harmless(node) and all(each.is_certain for each in tensors)

    def _is_harmless(self, node: Node) -> bool:
        if node.op == "Const" or node.op in kinds.IDENTITIES or node.op == "NoOp":
            return True
        if node.stateful or node.regions or node in self._refusals:
            return False
        # With shapes still open, inputs could turn out not to fit each other.
        return len(node.inputs) < 2 or all(each.is_certain for each in self._table.inputs(node))

    def _first_assignments(self) -> Iterator[Node]:
        """After a compiled check, an assignment reads its variable, which may have no value yet."""
        is_checked = False
        used: set[Variable] = set()
        for node in self._graph.nodes:
            is_checked |= node not in self._refusals and effects.is_check(node)
            variables = {each.variable for each in self._table.inputs(node) if each.variable}
            assigns = any(each.op == "AssignVariableOp" for each in nested_nodes(node))
            if is_checked and assigns and not used.issuperset(variables):
                yield node
            elif node.op != "VarIsInitializedOp":
                used |= variables

    def _light_nodes(self) -> set[Node]:
        """The index and mask arithmetic that needs only what the host has."""
        light: set[Node] = set()
        for node in self._graph.nodes:
            exact = not any(dtype in dtypes.FLOATS for dtype in node.dtypes)
            prepares = node.op in kinds.PLUMBING or registry.info(node).reshapes
            cheap = (exact or prepares) and not registry.is_heavy(node)
            if node.op == "AssignVariableOp":
                cheap = node.attr("dtype") not in dtypes.FLOATS
            elif registry.writes_variable(node) or registry.info(node).random:
                cheap = False
            if (
                cheap
                and node not in self._refusals
                and all(each in light or each in self._refusals for each in node.predecessors())
            ):
                light.add(node)
        return light

    def _preparations(self, light: set[Node]) -> set[Node]:
        """Those that lead to a check or a random draw on the host."""
        wanted: set[Node] = set()
        for node in reversed(self._graph.nodes):
            splits = node in self._refusals and (
                effects.is_check(node) or registry.info(node).random
            )
            if splits or node in wanted:
                wanted.update(light.intersection(node.predecessors()))
        return {node for node in wanted if node.op != "Const"}

    def _not_worth_it(self, group: list[Node]) -> Refusal | None:
        working = [node for node in group if node.op not in kinds.PLUMBING]
        if any(node.demanded for node in working):
            return None
        if all(node.op in ("AssignVariableOp", "Assert") for node in working):
            return _NO_WORK
        # Only XLA gives the numbers that its semantics promise for a random op.
        inner = (each for node in working for each in nested_nodes(node))
        if self._policy == "all" or any(
            registry.info(each).random and not self._rules.is_strict(each) for each in inner
        ):
            return None
        liveness = self._live.get(group[0])
        if self._repeats or (liveness and liveness.frame):
            return None if costs.pays_for_its_launch(group, self._table) else _LOSES
        return _TOO_SMALL if _is_slight(group) else None


def _is_slight(group: list[Node]) -> bool:
    working = [node for node in group if node.op not in kinds.PLUMBING]
    return len(working) < _SMALLEST_CHEAP_CLUSTER and not any(
        registry.is_heavy(node) and not checks.is_lazy_assert(node) for node in working
    )


def blocking_ancestry(graph: Graph) -> dict[Node, roots.Label]:
    """A cluster that waited for a queue while feeding it would wait for ever."""
    blockers = {node for node in graph.nodes if registry.info(node).blocks}
    return roots.ancestry(graph, blockers.__contains__) if blockers else {}


def _spelled_device(node: Node) -> str:
    """That of its variable, since an op runs where its variable is, or else its own."""
    handles = (t.node.device for t in node.inputs if t.dtype == dtypes.RESOURCE)
    return next(handles, "") or node.device


def _canonical(device: str) -> str:
    if not device:
        return device
    return _SHORT_DEVICE.sub(lambda m: f"/device:{m[1].upper()}:", _LOCAL_TASK.sub("", device))


def _list_bundles(graph: Graph) -> list[list[Node]]:
    """The sets of nodes that tensor lists tie together. A list that leaves ties in the host."""
    leaving = (*graph.results, *(t for node in graph.kept for t in node.outputs))
    reads = chain(
        ((tensor, node) for node in graph.nodes for tensor in node.inputs),
        ((tensor, _OUTSIDE) for tensor in leaving),
    )
    return connected((t.node, reader) for t, reader in reads if t.dtype == dtypes.VARIANT)
