"""The graph as clustering met it. Calls and forms hide which op feeds which, and reports ask."""

from collections.abc import Iterator

from graphkiln import dtypes
from graphkiln.ir.facts import Facts, FactTable, unknown
from graphkiln.ir.graph import Graph, Node, Tensor


class Unclustered:
    """What has not been noted is read as it is now."""

    def __init__(self) -> None:
        self.table = FactTable()
        self._nodes: dict[Graph, list[Node]] = {}
        self._results: dict[Graph, list[Tensor]] = {}
        self._inputs: dict[Node, list[Tensor]] = {}
        self._controls: dict[Node, list[Node]] = {}

    def learn(self, table: FactTable) -> None:
        """A table made after the calls lacks their members."""
        if not self._nodes:
            self.table = table

    def note(self, graph: Graph) -> None:
        """To be called before calls replace any of its nodes. The first note counts."""
        if graph not in self._nodes:
            self._nodes[graph], self._results[graph] = list(graph.nodes), graph.results
            self._inputs.update((node, node.inputs) for node in graph.nodes)
            self._controls.update((node, node.controls) for node in graph.nodes if node.controls)

    def nodes(self, graph: Graph) -> list[Node]:
        return self._nodes.get(graph, graph.nodes)

    def walk(self, graph: Graph) -> Iterator[tuple[Node, Graph]]:
        """Each node with its graph, in dependency order; a branch or loop before its bodies."""
        for node in self.nodes(graph):
            yield node, graph
            if node.regions:
                for body in node.bodies:
                    yield from self.walk(body)

    def results(self, graph: Graph) -> list[Tensor]:
        return self._results.get(graph, graph.results)

    def inputs(self, node: Node) -> list[Tensor]:
        return self._inputs.get(node, node.inputs)

    def controls(self, node: Node) -> list[Node]:
        return self._controls.get(node, []) if node in self._inputs else node.controls

    def facts(self, tensor: Tensor) -> Facts:
        node, port = tensor
        if port < len(outputs := self.table.get(node, ())):
            return outputs[port]
        # A call that has been inlined since it was noted has lost its outputs.
        return unknown(tensor.dtype if port < len(node.dtypes) else dtypes.UNKNOWN)
