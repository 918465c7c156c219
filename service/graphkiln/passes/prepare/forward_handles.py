"""Makes readers of a resource handle take it from its source, since no cluster can return one."""

from graphkiln import dtypes
from graphkiln.analysis import loops
from graphkiln.ir import kinds
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.passes.unit import Unit


def forward_handles(unit: Unit) -> None:
    for graph in unit.graph.walk():
        for position, result in enumerate(graph.results):
            if result.dtype == dtypes.RESOURCE and result.node.op in kinds.WHILES:
                builder = Builder(unit.importer, None, graph, result.node, "handle")
                graph.results[position] = Tensor(builder.node("Identity", result))
                graph.nodes += builder.nodes
        for node in graph.nodes:
            if node.op not in kinds.MERGES and any(t.dtype == dtypes.RESOURCE for t in node.inputs):
                node.inputs = [_source(tensor, node, graph) for tensor in node.inputs]


def _source(tensor: Tensor, reader: Node, graph: Graph) -> Tensor:
    """The producer's own handle is forwarded already, so one step back is enough."""
    producer, port = tensor
    if tensor.dtype != dtypes.RESOURCE or tensor in graph.feeds:
        return tensor
    if producer.op == "Identity":
        reader.wait_for(producer.controls)
    elif producer.op in kinds.WHILES and loops.is_invariant(producer, port):
        reader.wait_for([producer])
    else:
        return tensor
    return producer.inputs[port]
