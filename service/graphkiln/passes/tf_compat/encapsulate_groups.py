"""Encapsulates the groups of a graph, and those of the functions that its host runs."""

from collections.abc import Callable, Iterable

from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir.edits import forbid_inlining
from graphkiln.ir.graph import Graph
from graphkiln.ops import registry
from graphkiln.passes.encapsulate import Hook, Subgraph, encapsulate_subgraphs, group_name
from graphkiln.passes.unit import Encapsulated, Unit
from graphkiln.passes.user_marks import compiles_whole


def encapsulate_groups(unit: Unit, attribute: str, reuse: bool) -> None:
    if not attribute.startswith("_"):
        raise InvalidInput(
            f"The attribute that names a group starts with '_', unlike {quoted(attribute)}."
        )
    for subgraph, _ in encapsulate_everywhere(unit, attribute, reuse=reuse):
        # Inlining loses the control edge of a node that also reads one of the call's results.
        if subgraph.awaited and subgraph.outputs:
            forbid_inlining(subgraph.body)


def encapsulate_everywhere(
    unit: Unit, attribute: str, hook: Hook | None = None, reuse: bool = False
) -> list[tuple[Subgraph, Encapsulated]]:
    made = []

    def encapsulate(graph: Graph) -> bool:
        # Functions are marked one by one, so two may well use one name for their groups.
        shares_names = reuse or graph is not unit.graph
        calls = encapsulate_subgraphs(graph, attribute, unit.importer, hook, shares_names)
        for subgraph, call in calls.items():
            entry = Encapsulated(graph, call, subgraph.waits, subgraph.awaited)
            unit.encapsulated[subgraph.body] = entry
            made.append((subgraph, entry))
        return bool(calls)

    rewrite_host_graphs(unit.graph, attribute, encapsulate)
    _shield_fetched_involutions(unit.graph, (subgraph.body for subgraph, _ in made))
    return made


def rewrite_host_graphs(graph: Graph, attribute: str, rewrite: Callable[[Graph], bool]) -> bool:
    """Innermost first, and not below a node of a group. `rewrite` says if it changed anything."""
    changed = False
    for node in graph.nodes:
        if node.regions and not group_name(node, attribute) and not compiles_whole(node):
            for body in node.bodies:
                if rewrite_host_graphs(body, attribute, rewrite):
                    body.name_may_change = changed = True
    return rewrite(graph) or changed


def _shield_fetched_involutions(top: Graph, bodies: Iterable[Graph]) -> None:
    """Keeps a new call from leading Grappler to a wrong result.

    Grappler cancels `Neg(Identity(Neg(x)))` by rewiring the Identity, so if the outer op is fetched
    too, it gives the wrong sign. Inlining a call puts just such an Identity after its result.
    """
    fetched = {node.op for node in top.kept if registry.info(node).undoes_itself}
    for body in bodies:
        if fetched and not body.is_as_submitted and any(node.op in fetched for node in body.nodes):
            forbid_inlining(body)
