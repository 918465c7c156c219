"""Which nodes and tensors of a cluster belong to the host."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from graphkiln import dtypes
from graphkiln.ir import attrs, kinds
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.bodies import attach_launched
from graphkiln.ir.serde.exporter import DIRECT_CALL
from graphkiln.ir.traversal import reached
from graphkiln.passes.compiled_calls import COMPILED
from graphkiln.passes.unit import Unit
from graphkiln.passes.user_marks import OUTSIDE

AUTO = "auto"
"""The group of a node that may share a round trip with any other such node."""

Test = Callable[[Tensor], bool]


def mark(node: Node, group: str = AUTO) -> None:
    node.attrs = {**node.attrs, OUTSIDE: attrs.encode("string", group)}


def group_of(node: Node) -> str:
    """Empty for a node that is compiled."""
    if OUTSIDE not in node.attrs or node.op == kinds.ARG:
        return ""
    value = node.attr(OUTSIDE)
    return (value.decode(errors="replace") if isinstance(value, bytes) else "") or AUTO


def clusters_of(unit: Unit) -> list[tuple[Node, list[Graph]]]:
    """Each call of a cluster, with the graphs around it, outermost first."""
    if attach_launched(unit.graph, unit.importer):
        unit.forget_facts()
    return list(_cluster_calls(unit.graph, ()))


def _cluster_calls(graph: Graph, around: tuple[Graph, ...]) -> Iterator[tuple[Node, list[Graph]]]:
    for node in graph.nodes:
        is_made = DIRECT_CALL in node.regions and node.bodies[0].definition is None
        if node.regions and (is_made or node.op == "XlaLaunch" or node.attr(COMPILED) is True):
            yield node, [*around, graph]
        else:
            for body in node.bodies:
                yield from _cluster_calls(body, (*around, graph))


def compiled_graphs(body: Graph) -> Iterator[Graph]:
    """The body and those within it, except for those of marked nodes."""
    yield body
    for node in body.nodes:
        for inner in node.bodies if node.regions and not group_of(node) else ():
            yield from compiled_graphs(inner)


def holds_own_marks(graph: Graph) -> bool:
    return any(map(group_of, graph.nodes))


def is_opaque(tensor: Tensor) -> bool:
    return dtypes.base(tensor.dtype) not in dtypes.NUMERIC | {dtypes.UNKNOWN}


def _is_string(tensor: Tensor) -> bool:
    return dtypes.base(tensor.dtype) == dtypes.STRING


def host_bound(
    body: Graph, cannot_cross: Test = is_opaque, is_foreign: Test = _is_string
) -> tuple[set[Tensor], list[Node]]:
    """The tensors that stay on the host, and the unmarked ops that have to join them there.

    A tensor that cannot cross ties its producer to its readers, through branches, loops and calls.
    What is tied to a marked node, or to a tensor that is foreign to XLA, is bound to the host.
    """
    ties: dict[Node | Tensor, list[Node | Tensor]] = defaultdict(list)
    nodes = [node for graph in compiled_graphs(body) for node in graph.nodes]
    for node in nodes:
        pairs: Iterator[tuple[Tensor, Node | Tensor]]
        if node.regions and not group_of(node):
            pairs = _passed(node)
        else:
            pairs = ((each, each if node.op == kinds.ARG else node) for each in _touched(node))
        for tensor, other in pairs:
            if cannot_cross(tensor):
                ties[tensor].append(other)
                ties[other].append(tensor)
    seeds = [n for n in ties if (is_foreign(n) if isinstance(n, Tensor) else group_of(n))]
    found = reached(seeds, ties.__getitem__)
    unmarked = [node for node in nodes if node in found and not group_of(node)]
    return {each for each in found if isinstance(each, Tensor)}, unmarked


def _touched(node: Node) -> list[Tensor]:
    return [*node.inputs, *node.outputs]


def _passed(node: Node) -> Iterator[tuple[Tensor, Tensor]]:
    """The pairs of tensors that are one value on the two sides of a body's edge."""
    for key, bodies in node.regions.items():
        for body in bodies:
            passed = node.inputs[len(node.inputs) - len(body.args) :]
            yield from zip(passed, map(Tensor, body.args), strict=True)
            if key != "cond":
                yield from zip(body.results, node.outputs, strict=True)
    if node.op in kinds.WHILES:
        yield from zip(node.inputs, node.outputs, strict=True)
