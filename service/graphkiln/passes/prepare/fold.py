"""Replaces sizes that are fully known, such as the Shape of a static tensor, by constants."""

from graphkiln import dtypes
from graphkiln.analysis.effects import Frontiers
from graphkiln.analysis.inference import Inference
from graphkiln.ir import kinds
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.importer import Importer
from graphkiln.passes.unit import Unit

_NEVER_FOLDED = kinds.DATAFLOW_CONTROL | {"Const"}
_HIDEABLE = {*dtypes.NUMERIC, dtypes.STRING}
_SIZE_DTYPES = (dtypes.INT32, dtypes.INT64)


def fold(unit: Unit) -> None:
    top, importer, inference = unit.graph, unit.importer, unit.inference
    for graph in top.walk():
        _fold(graph, importer, inference)
    if inference.errors and not top.is_function:
        _hide_rejected_shapes(top, importer, inference)


def _hide_rejected_shapes(graph: Graph, importer: Importer, inference: Inference) -> None:
    """A branch that the fed shapes never take would stop TensorFlow from importing the graph."""
    nodes: list[Node] = []
    for node in graph.nodes:
        if node in inference.doomed and node.op not in _NEVER_FOLDED and not node.regions:
            builder = Builder(importer, None, graph, node, "unknown_shape")
            node.inputs = [
                Tensor(builder.node("PlaceholderWithDefault", tensor, shape=None))
                if tensor.dtype in _HIDEABLE and tensor.node not in inference.doomed
                else tensor
                for tensor in node.inputs
            ]
            for hidden in builder.nodes:
                inference.table[hidden] = (inference.table.of(hidden.inputs[0]),)
            nodes += builder.nodes
        nodes.append(node)
    graph.nodes = nodes


def _fold(graph: Graph, importer: Importer, inference: Inference) -> None:
    read = {tensor for node in graph.nodes for tensor in node.inputs}
    frontiers = Frontiers(graph)
    constants: dict[Tensor, Tensor] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        nodes.append(node)
        if node.op in _NEVER_FOLDED:
            continue
        for port, facts in enumerate(inference.table[node]):
            tensor = Tensor(node, port)
            if facts.value and facts.proven and facts.dtype in _SIZE_DTYPES and tensor in read:
                builder = Builder(importer, inference, graph, node, "folded")
                builder.after(frontiers.at(tensor))
                constants[tensor] = builder.value(facts.value)
                nodes += builder.nodes
    graph.nodes = nodes
    for node in nodes:
        # A loop has to hand on the very tensor that it leaves alone.
        if node.op not in kinds.IDENTITIES:
            node.inputs = [constants.get(tensor, tensor) for tensor in node.inputs]
    used = {tensor.node for node in nodes for tensor in node.inputs}
    used.update(tensor.node for tensor in graph.results)
    for node in nodes:
        # A function lists these among its effects, so they would outlive their readers.
        if (
            node.op in ("VariableShape", "ReadVariableOp")
            and node not in used
            and graph.is_function
        ):
            node.wait_for([node.inputs[0].node])
            node.become(importer.node(node.name, "NoOp", {}))
            inference.visit(node)
    graph.prune()
