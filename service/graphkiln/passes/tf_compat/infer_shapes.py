"""Stores what inference proves of each node's shapes on the node itself."""

from graphkiln.ir import attrs, kinds
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Facts
from graphkiln.ir.graph import Node, Tensor
from graphkiln.passes.unit import Unit
from graphkiln.specs import Shape

INFERRED_SHAPES = "_xla_inferred_shapes"


def infer_shapes(unit: Unit) -> None:
    """Functions are looked into, and left as they are."""
    table = unit.inference.table
    _fold_variable_shapes(unit)
    for node in unit.graph.nodes:
        if node.op != kinds.ARG:
            shapes = attrs.encode("list(shape)", map(_own_shape, table[node]))
            node.attrs = {**node.attrs, INFERRED_SHAPES: shapes}


def _own_shape(facts: Facts) -> Shape:
    """A handle is a scalar, whatever its variable holds."""
    if facts.variable:
        return ()
    return facts.shape if facts.proven else None


def _fold_variable_shapes(unit: Unit) -> None:
    """A host op can then have the shape without the handle, which no transfer can carry."""
    graph = unit.graph
    constants: dict[Tensor, Tensor] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        nodes.append(node)
        facts = unit.inference.table[node][0] if node.op == "VariableShape" else None
        if facts and facts.value and facts.proven and node.inputs[0] not in graph.feeds:
            builder = Builder(unit.importer, unit.inference, graph, node, "folded")
            builder.after([node.inputs[0].node, *node.controls])
            constant = constants[Tensor(node)] = builder.value(facts.value)
            wanted = f"var_shape_{node.inputs[0].node.name}/_{len(constants) - 1}"
            constant.node.name = graph.fresh_name(wanted)
            private = {key: value for key, value in node.attrs.items() if key[0] == "_"}
            constant.node.attrs = {**private, **constant.node.attrs}
            nodes += builder.nodes
    graph.nodes = nodes
    graph.rewire(constants, {})
