"""Stops a list of passes that makes far more of a graph than any job needs."""

from graphkiln.errors import InvalidInput
from graphkiln.ir.graph import Graph

MAX_FACTOR = 32
ALLOWANCE = 50_000
MAX_DUMPED_BYTES = 2**30


class Growth:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._allowed = MAX_FACTOR * _size(graph) + ALLOWANCE
        self._dumped = 0

    def check_graph(self, after: str) -> None:
        if _size(self._graph) > self._allowed:
            raise InvalidInput(
                f"After the pass {after}, the graph has grown past {self._allowed:,} nodes and "
                "edges. Run fewer passes."
            )

    def count_dump(self, dump: bytes) -> None:
        self._dumped += len(dump)
        if self._dumped > MAX_DUMPED_BYTES:
            raise InvalidInput("The dumps pass 1 GiB together. Dump fewer passes.")


def _size(graph: Graph) -> int:
    return sum(1 + len(node.inputs) for each in graph.walk() for node in each.nodes)
