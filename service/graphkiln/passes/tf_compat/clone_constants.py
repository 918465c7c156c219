"""Gives each reader of a small constant its own copy, so that the constant ties no clusters."""

import itertools
import math
from collections import Counter
from dataclasses import replace

from graphkiln.ir.graph import Node, Tensor
from graphkiln.passes.unit import Unit

_FEWEST_SHARED_ELEMENTS = 16
# One string, or one list of control inputs, can be long enough to make copies expensive.
_MOST_BYTES = 4096
_MOST_CONTROLS = 64
_IN_PLACE = frozenset({"InplaceAdd", "InplaceSub", "InplaceUpdate"})


def clone_constants(unit: Unit) -> None:
    graph = unit.graph
    if any(node.op in _IN_PLACE for each in graph.walk() for node in each.nodes):
        return  # These write into their input, which the constant's other readers then see.
    small = {node for node in graph.nodes if _is_small_constant(node)}
    small -= {tensor.node for tensor in graph.feeds}
    edges = Counter(source for node in graph.nodes for source in node.predecessors())
    edges.update(node for node in graph.roots() if node in small)
    taken = {node.name for node in graph.nodes}
    numbers = itertools.count()
    nodes: list[Node] = []

    def clone(constant: Node) -> Node:
        names = (f"{constant.name}/clone_{number}" for number in numbers)
        name = graph.fresh_name(next(each for each in names if each not in taken))
        origin = constant.origin._replace(added=True)
        nodes.append(replace(constant, name=name, controls=list(constant.controls), origin=origin))
        edges.update(constant.controls)
        return nodes[-1]

    for node in graph.nodes:
        for index, (source, _) in enumerate(node.inputs):
            if source in small and edges[source] > 1:
                edges[source] -= 1
                node.inputs[index] = Tensor(clone(source))
        node.wait_for([clone(each) for each in node.controls if each in small and edges[each] > 1])
        nodes.append(node)
    graph.nodes = nodes


def _is_small_constant(node: Node) -> bool:
    if node.op != "Const" or len(node.attrs["value"]) > _MOST_BYTES:
        return False
    elements = math.prod(each.size for each in node.attr("value").tensor_shape.dim)
    return elements < _FEWEST_SHARED_ELEMENTS and len(node.controls) <= _MOST_CONTROLS
