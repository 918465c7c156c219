"""Which nodes of a GraphDef may share a cluster while each fetch still runs alone.

A cluster runs whole. So a node may join one only if every root that needs the cluster already
needs the node's feeds, variables and effects: fetching the loss must not train.
"""

from collections.abc import Callable, Hashable, Iterable

from graphkiln.ir import kinds
from graphkiln.ir.graph import Graph, Node
from graphkiln.ops import registry

Label = frozenset[Hashable]

_LARGEST_LABEL = 32
_EMPTY: Label = frozenset()
_ASSIGNS = ("Assign", "AssignVariableOp")


class Labels:
    """Unions of sets, in bounded space. Equal labels stand for equal sets, but not the reverse."""

    def __init__(self) -> None:
        self._abridged: dict[Label, Label] = {}

    def union(self, labels: Iterable[Label]) -> Label:
        distinct = {label for label in labels if label}
        if len(distinct) < 2:
            return next(iter(distinct), _EMPTY)
        whole = _EMPTY.union(*distinct)
        if len(whole) <= _LARGEST_LABEL:
            return whole
        return self._abridged.setdefault(whole, frozenset({len(self._abridged)}))


def ancestry(graph: Graph, counts: Callable[[Node], bool]) -> dict[Node, Label]:
    """Labels each node by those of its ancestors, itself included, that count."""
    labels = Labels()
    found: dict[Node, Label] = {}
    for node in graph.nodes:
        parts = [found[source] for source in _run_before(node, graph)]
        parts += [frozenset({tensor}) for tensor in node.inputs if tensor in graph.feeds]
        found[node] = labels.union([*parts, frozenset({node})] if counts(node) else parts)
    return found


def needed_by_fetches(graph: Graph, is_harmless: Callable[[Node], bool]) -> dict[Node, Label]:
    """Labels each node by the roots that need it.

    Roots count as one if they differ only in harmless nodes, which need nothing and cannot fail.
    """
    if len(graph.kept) < 2:
        return {}
    needs = ancestry(graph, lambda node: not is_harmless(node))
    wanted: dict[Node, list[Label]] = {root: [frozenset({needs[root]})] for root in graph.kept}
    labels = Labels()
    found: dict[Node, Label] = {}
    for node in reversed(graph.nodes):
        found[node] = labels.union(wanted.pop(node, ()))
        for source in _run_before(node, graph):
            wanted.setdefault(source, []).append(found[node])
        for tensor in (each for each in node.inputs if each in graph.feeds):
            # A run that leaves the feed out, to take its default, is a root of its own.
            wanted.setdefault(tensor.node, []).append(frozenset({tensor}))
    _follow_back_edges(graph, found, labels)
    return found


def _follow_back_edges(graph: Graph, found: dict[Node, Label], labels: Labels) -> None:
    """A loop's body is needed by whoever needs the loop's variables, through the back edges."""
    pending = [node for node in graph.nodes if node.op in kinds.MERGES]
    passed: dict[Node, set[Label]] = {}
    while pending:
        node = pending.pop()
        back = (t.node for t in node.inputs if t.node.op in kinds.NEXT_ITERATIONS)
        for source in (*back, *_run_before(node, graph)):
            if found[node] <= found[source]:
                continue
            # Abridged labels could chase each other round a loop, so a few visits must do.
            seen = passed.setdefault(source, set())
            if len(seen) <= _LARGEST_LABEL:
                seen.add(found[node])
                joined = found[source] | found[node]
                found[source] = joined if len(seen) <= _LARGEST_LABEL else frozenset({source})
                pending.append(source)


def initializers(graph: Graph) -> set[Node]:
    """The assignments that read no feed and no state, and the nodes that only they need."""
    if graph.is_function:
        return set()
    informed: set[Node] = set()
    for node in graph.nodes:
        if node.op in _ASSIGNS:
            reads, sources = False, [node.inputs[1].node, *node.controls]
        else:
            is_state = node.stateful and not registry.info(node).random and node.op != "VarHandleOp"
            reads, sources = is_state or node.op in kinds.PLACEHOLDERS, node.predecessors()
        if reads or any(t in graph.feeds for t in node.inputs) or informed.intersection(sources):
            informed.add(node)
    found: set[Node] = set()
    shared = {*graph.kept, *(node for node in graph.nodes if node.op in kinds.NEXT_ITERATIONS)}
    for node in reversed(graph.nodes):
        starts = node.op in _ASSIGNS and node not in informed
        if starts or (node not in shared and node not in informed):
            found.add(node)
        else:
            shared.update(tensor.node for tensor in node.inputs)
            shared.update(node.controls)
    return found


def _run_before(node: Node, graph: Graph) -> list[Node]:
    """A fed tensor's producer does not run for the sake of its readers."""
    if not graph.feeds or not any(tensor in graph.feeds for tensor in node.inputs):
        return node.predecessors()
    computed = (t for t in node.inputs if t not in graph.feeds)
    return [t.node for t in computed if t.node.op not in kinds.NEXT_ITERATIONS] + node.controls
