"""Mends ops in a cluster's body whose XLA kernel gives another result, or is needlessly slow."""

from graphkiln.analysis.compilability import Treatments
from graphkiln.analysis.inference import Inference
from graphkiln.analysis.op_conditions import small_known_windows
from graphkiln.analysis.op_table import Action
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.importer import Importer
from graphkiln.passes.builder import Builder
from graphkiln.passes.pool_gradient import max_pool_gradient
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
            recipes = [REPAIRS[each.remedy] for each in treatments.of(node, Action.REPAIR)]
            if treatments.for_cpu(node) and _is_tiled_pool_gradient(node, inference):
                recipes.append(max_pool_gradient)
            for recipe in recipes[:1]:
                build = Builder(importer, inference, graph, node, "repair")
                outputs = recipe(build, node)
                better.update(zip(node.outputs, outputs, strict=True))
                repaired.update(dict.fromkeys(build.nodes, node))
                nodes += build.nodes
        graph.nodes = nodes
        graph.results = [better.get(tensor, tensor) for tensor in graph.results]
        if better:
            graph.sort()
            graph.prune()
    return repaired


def _is_tiled_pool_gradient(node: Node, inference: Inference) -> bool:
    """The commonest kind, where the repair is worth making for its speed alone."""
    tiled = node.op == "MaxPoolGrad" and node.attr("ksize") == node.attr("strides")
    return tiled and small_known_windows(node, inference.table.inputs(node))
