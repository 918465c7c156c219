"""How often each op runs in one step, and how much arithmetic that comes to."""

from graphkiln.ir import kinds
from graphkiln.ir.facts import Bounds
from graphkiln.ir.graph import Graph, Node
from graphkiln.ops import registry
from graphkiln.report.op_locations import OpLocations

_LOOSEST_BOUND = 1 << 20
"""A larger one says what fits in the counter, not how often the loop runs."""
_MOST_RUNS = 1e15
_MOST_FLOPS = 1e30
"""Nested loops and absurd shapes must not overflow to infinity, which JSON cannot carry."""


class Workload:
    """Every branch counts. A loop counts by its proven bound, and otherwise once."""

    def __init__(self, locations: OpLocations) -> None:
        self._graph_of = locations.graph_of
        self._runs: dict[Graph, float] = {}
        self.compiled_flops = 0.0
        self.host_flops: dict[Node, float] = {}
        self.unsized_count = 0
        for node, graph in locations.graph_of.items():
            if node.op in kinds.PLUMBING or node.origin.added or node in locations.initializers:
                continue
            runs = self._runs.get(graph, 1.0)
            count, sized = registry.flops(node, locations.inputs(node), locations.outputs(node))
            if node.regions:
                trips = _trips(locations.wiring.table.trips.get(node))
                sized = trips is not None or node.op not in kinds.WHILES
                inner = min(runs * (1 if trips is None else trips), _MOST_RUNS)
                self._runs.update(dict.fromkeys(node.bodies, inner))
            self.unsized_count += not sized
            count = runs * min(_MOST_FLOPS, count)
            if node in locations.cluster_of:
                self.compiled_flops += count
            elif count:
                self.host_flops[node] = count

    def runs(self, node: Node) -> float:
        graph = self._graph_of.get(node)
        return self._runs.get(graph, 1.0) if graph else 1.0


def _trips(bounds: Bounds | None) -> int | None:
    return bounds[1] if bounds and bounds[1] - bounds[0] <= _LOOSEST_BOUND else None
