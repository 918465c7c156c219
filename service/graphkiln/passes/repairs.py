"""Adds ops to a cluster's body that turn an XLA kernel's result back into TensorFlow's."""

from graphkiln.analysis.compilability import Treatments
from graphkiln.analysis.inference import Inference
from graphkiln.analysis.op_table import Action
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.importer import Importer
from graphkiln.passes.builder import Builder
from graphkiln.passes.repair_recipes import REPAIRS


def repair(
    body: Graph, importer: Importer, inference: Inference, treatments: Treatments
) -> dict[Node, Node]:
    """Returns the op that each new node repairs."""
    repaired: dict[Node, Node] = {}
    for graph in body.walk():
        better: dict[Tensor, Tensor] = {}
        nodes: list[Node] = []
        for node in graph.nodes:
            node.inputs = [better.get(tensor, tensor) for tensor in node.inputs]
            nodes.append(node)
            for treatment in treatments.of(node, Action.REPAIR)[:1]:
                build = Builder(importer, inference, graph, node, "repair")
                outputs = REPAIRS[treatment.remedy](build, node)
                better.update(zip(node.outputs, outputs, strict=True))
                repaired.update(dict.fromkeys(build.nodes, node))
                nodes += build.nodes
        graph.nodes = nodes
        graph.results = [better.get(tensor, tensor) for tensor in graph.results]
        if better:
            graph.sort()
            graph.prune()
    return repaired
