"""Mends ops in a cluster's body whose XLA kernel gives another result, or is needlessly slow."""

from graphkiln.analysis.compilability import Rules
from graphkiln.analysis.inference import Inference
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Facts, Source
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.importer import Importer
from graphkiln.ops import registry, sizes
from graphkiln.ops.records import Action, Repair


def repair(body: Graph, importer: Importer, inference: Inference, rules: Rules) -> dict[Node, Node]:
    """Returns the op that each new node repairs."""
    repaired: dict[Node, Node] = {}
    for graph in body.walk():
        better: dict[Tensor, Tensor] = {}
        nodes: list[Node] = []
        count = len(graph.nodes)
        for node in graph.nodes:
            node.inputs = [better.get(tensor, tensor) for tensor in node.inputs]
            nodes.append(node)
            recipe, check = _recipe(node, inference, rules), rules.shape_check(node)
            if check and all(map(_is_settled, inference.table.inputs(node))):
                check = None  # It passed, or the op would not be here.
            if recipe or check:
                build = Builder(importer, inference, graph, node, "repair")
                if check:
                    sizes.enforce(check, build, node)
                outputs = recipe(build, node) if recipe else node.outputs
                better.update(zip(node.outputs, outputs, strict=True))
                repaired.update(dict.fromkeys(build.nodes, node))
                nodes += build.nodes
        graph.nodes = nodes
        graph.results = [better.get(tensor, tensor) for tensor in graph.results]
        if better or len(nodes) > count:
            graph.sort()
            graph.prune()
    return repaired


def _recipe(node: Node, inference: Inference, rules: Rules) -> Repair | None:
    if needed := rules.of(node, Action.REPAIR):
        return needed[0].repair
    faster = registry.info(node).faster_on_cpu
    applies = faster and rules.for_cpu(node) and faster.fits(node, inference.table.inputs(node))
    return faster.repair if faster and applies else None


def _is_settled(facts: Facts) -> bool:
    return facts.is_certain and (facts.source == Source.DATA or facts.value is not None)
