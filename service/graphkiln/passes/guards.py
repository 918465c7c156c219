"""Puts a host check before each op whose XLA kernel would not raise where TensorFlow's does."""

from graphkiln import dtypes
from graphkiln.analysis.compilability import Compilability
from graphkiln.analysis.effects import Frontiers
from graphkiln.analysis.inference import Inference
from graphkiln.analysis.op_table import Action, Treatment
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.importer import Importer
from graphkiln.passes.builder import Builder
from graphkiln.passes.guard_checks import GUARDS


def add_guards(
    top: Graph, importer: Importer, inference: Inference, checker: Compilability
) -> dict[Node, list[Node]]:
    """Returns the Asserts that each guarded op now waits for.

    They go again if the op ends up on the host, where its own kernel checks.
    """
    guarded: dict[Node, list[Node]] = {}
    for graph in top.walk():
        frontiers = Frontiers(graph)
        nodes: list[Node] = []
        for node in graph.nodes:
            needed = [] if node in checker.refusals else checker.treatments.of(node, Action.GUARD)
            for treatment in needed:
                build = Builder(importer, inference, graph, node, "guard")
                build.after(frontiers.before(node))
                if assertion := guard(build, node, treatment):
                    guarded.setdefault(node, []).append(assertion)
                    nodes += build.nodes
            node.wait_for(guarded.get(node, ()))
            nodes.append(node)
        graph.nodes = nodes
        graph.prune()
    return guarded


def guard(build: Builder, node: Node, treatment: Treatment) -> Node | None:
    """The Assert that the treatment asks for, unless it is proven to pass."""
    check = GUARDS[treatment.remedy](build, node)
    if not check or _always_holds(build, check.holds):
        return None
    message = build.const(f"{check.message} in node {node.name}", dtypes.STRING)
    return build.node("Assert", check.holds, [message])


def _always_holds(build: Builder, condition: Tensor) -> bool:
    facts = build.facts(condition)
    return bool(facts.proven and facts.value and facts.value.array.all())
