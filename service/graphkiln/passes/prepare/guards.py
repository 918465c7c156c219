"""Puts a check before each op whose XLA kernel would not raise where TensorFlow's does."""

from graphkiln import dtypes
from graphkiln.analysis.effects import Frontiers
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops.records import Action, Rule
from graphkiln.passes.unit import Unit


def add_guards(unit: Unit) -> None:
    """They go again if the op ends up on the host, where its own kernel checks."""
    checker = unit.checker
    guarded: dict[Node, list[Node]] = {}
    for graph in unit.graph.walk():
        frontiers = Frontiers(graph)
        nodes: list[Node] = []
        for node in graph.nodes:
            needed = [] if node in checker.refusals else checker.rules.of(node, Action.GUARD)
            for rule in needed:
                build = Builder(unit.importer, unit.inference, graph, node, "guard")
                build.after(frontiers.before(node))
                if assertion := guard(build, node, rule):
                    guarded.setdefault(node, []).append(assertion)
                    nodes += build.nodes
            node.wait_for(guarded.get(node, ()))
            nodes.append(node)
        graph.nodes = nodes
        graph.prune()
    if guarded:
        unit.guards.update(guarded)
        checker.check(unit.graph)


def guard(build: Builder, node: Node, rule: Rule) -> Node | None:
    """The Assert that the rule asks for, unless it is proven to pass."""
    check = rule.guard and rule.guard(build, node)
    if not check or _always_holds(build, check.holds):
        return None
    message = build.const(f"{check.message} in node {node.name}", dtypes.STRING)
    return build.node("Assert", check.holds, [message])


def _always_holds(build: Builder, condition: Tensor) -> bool:
    facts = build.facts(condition)
    return bool(facts.proven and facts.value and facts.value.array.all())
