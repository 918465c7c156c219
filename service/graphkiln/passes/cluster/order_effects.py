"""Writes down two orders that TensorFlow leaves to timing, and that a cluster would upset.

In plain TensorFlow a cheap check raises before the updates written after it have their gradients,
and a read that waits for nothing sees the old value. In a cluster, everything happens at once.
"""

import bisect
from collections.abc import Callable, Hashable

from graphkiln import dtypes
from graphkiln.analysis import checks, deadness, effects
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Graph, Node
from graphkiln.ir.serde.importer import Importer

Context = Callable[[Node], Hashable]
"""Equal for nodes that run whenever the other does, so that an edge between them is harmless."""


def messages_first(graph: Graph) -> None:
    """An assertion waits in place of its message, which as a host op would split a cluster."""
    messages = checks.message_nodes(graph)
    if messages and not deadness.has_dataflow_control(graph):
        waiting = {node: node.controls for node in messages if node.op == "Const"}
        for node in graph.nodes:
            node.wait_for(each for source, _ in node.inputs for each in waiting.get(source, ()))
        for node in waiting:
            node.controls = []


def checks_before_updates(
    graph: Graph, importer: Importer, table: FactTable, context: Context
) -> None:
    passed: dict[Hashable, Node] = {}
    nodes = []
    for node in graph.nodes:
        nodes.append(node)
        if not node.stateful and not node.regions:
            continue
        earlier = passed.get(context(node))
        if earlier and effects.is_update(node):
            node.wait_for([earlier])
        if effects.is_check(node) and not node.origin.added:
            passed[context(node)] = node
            if earlier:
                both = Builder(importer, None, graph, node, "checked").node("NoOp")
                both.wait_for([earlier, node])
                table[both] = ()
                nodes.append(both)
                passed[context(node)] = both
    graph.nodes = nodes


def reads_before_updates(graph: Graph, table: FactTable, context: Context) -> None:
    """Each read goes before the first update of its variable that is at least as far downstream."""
    depth: dict[Node, int] = {}
    reads: list[tuple[Node, Hashable]] = []
    updates: dict[Hashable, list[Node]] = {}
    for node in graph.nodes:
        depth[node] = 1 + max((depth[each] for each in node.predecessors()), default=0)
        if not node.stateful:
            continue
        for facts in table.inputs(node):
            if facts.dtype == dtypes.RESOURCE and facts.variable and facts.variable.identity:
                key = (facts.variable.identity, context(node))
                if effects.is_update(node):
                    updates.setdefault(key, []).append(node)
                elif not effects.has_effect(node):
                    reads.append((node, key))
    for listed in updates.values():
        listed.sort(key=depth.__getitem__)
    waits: dict[Node, list[Node]] = {}
    for read, variable in reads:
        later = updates.get(variable, [])
        position = bisect.bisect_left(later, depth[read], key=depth.__getitem__)
        if position < len(later):
            waits.setdefault(later[position], []).append(read)
    for update, earlier in waits.items():
        update.wait_for(earlier)
    if waits:
        graph.sort()
