"""TensorFlow 1's reference variables, whose buffers host ops change in place."""

from graphkiln import dtypes
from graphkiln.ir import kinds
from graphkiln.ir.graph import Graph, Node


def reference_nodes(graph: Graph) -> set[Node]:
    """The nodes that give out a variable's own buffer.

    A reader that waits for an update sees it through such a node, but not through a copy.
    """
    found: set[Node] = set()
    for node in graph.nodes:
        forwards = node.op in kinds.IDENTITIES and any(t.node in found for t in node.inputs)
        if forwards or any(map(dtypes.is_ref, node.dtypes)):
            found.add(node)
    return found


def reshaped_variables(graph: Graph) -> set[Node]:
    """The variables that an unchecked Assign may give another shape than they declare."""
    found = set()
    for node in graph.nodes:
        if node.op == "Assign" and not node.attr("validate_shape"):
            target = node.inputs[0].node
            while target.inputs and target.op not in kinds.NEXT_ITERATIONS:
                target = target.inputs[0].node
            found.add(target)
    return found
