"""Gives a cluster's unseeded draws a seed that the host draws for each call.

XLA's own generator starts from the same state in every process, so a fleet's jobs would all draw
the same numbers.
"""

from graphkiln import dtypes
from graphkiln.ir import ports
from graphkiln.ir.builder import Builder
from graphkiln.ir.edits import become_stand_in
from graphkiln.ir.facts import type_range
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ops import philox, registry
from graphkiln.ops.common import number
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.unit import Unit


def add_fresh_seed(subgraph: Subgraph, graph: Graph, unit: Unit) -> list[Node]:
    """Returns the nodes that the graph needs for the cluster's new argument."""
    first = next(filter(unit.checker.rules.draws_unseeded, subgraph.members), None)
    if first is None:
        return []
    build, body = Builder(unit.importer, unit.inference, graph, first, "seed"), subgraph.body
    limits = (number(build, each) for each in (0, type_range(dtypes.INT64)[1]))
    seed = build.op("RandomUniformInt", number(build, [2]), *limits)
    subgraph.inputs = [*subgraph.inputs, seed]
    _hand_on(body, ports.add_argument(body, build.facts(seed), unit.inference.table), unit)
    subgraph.sort_args(lambda arg: arg.dtypes[0] == dtypes.RESOURCE)
    body.effects = {node.name: node for node in body.nodes if node.acts}
    return build.nodes


def _hand_on(graph: Graph, seed: Tensor, unit: Unit) -> Tensor:
    """Each draw takes the seed and steps it. Returns what is left for the next."""
    table, rules = unit.inference.table, unit.checker.rules
    nodes: list[Node] = []
    for node in graph.nodes:
        draw = registry.info(node).unseeded_draw
        if draw and rules.draws_unseeded(node):
            build = Builder(unit.importer, unit.inference, graph, node, "draw")
            become_stand_in(node, [draw(build, node, philox.seeded(build, seed))], unit.importer)
            seed = build.op("AddV2", seed, number(build, [0, 1]))
            nodes += build.nodes
        elif node.regions and rules.draws_unseeded(node):
            inside = ports.add_input(node, seed, table)
            left = {body: _hand_on(body, inside[body], unit) for body in ports.returning(node)}
            seed = ports.add_output(node, left, table)
            ports.retype(node, unit.importer)
        nodes.append(node)
    graph.nodes = nodes
    return seed
