"""The way to each node of a function as it was submitted, which inlining would lose."""

from typing import NamedTuple

from graphkiln.ir.debug_info import Stack
from graphkiln.ir.graph import Graph, Node
from graphkiln_client.v1 import kiln_pb2, report_pb2


class _Step(NamedTuple):
    name: str
    op: str
    function: str
    stack: Stack
    caller: Node | None


class CallPaths:
    def __init__(self, graph: Graph) -> None:
        self._steps: dict[Node, _Step] = {}
        self._record(graph, None)

    def __contains__(self, node: Node) -> bool:
        return node in self._steps

    def frames(self, node: Node) -> list[kiln_pb2.CallFrame]:
        """Outermost first. A node that a pass added has only its own."""
        step = self._steps.get(node) or _Step(node.name, node.op, "", node.origin.stack, None)
        stack = [report_pb2.Frame(**frame._asdict()) for frame in step.stack]
        own = kiln_pb2.CallFrame(node=step.name, op=step.op, function=step.function, stack=stack)
        return [*self.frames(step.caller), own] if step.caller else [own]

    def _record(self, graph: Graph, caller: Node | None) -> None:
        function = graph.written_name if caller else ""
        for node in graph.nodes:
            self._steps[node] = _Step(node.name, node.op, function, node.origin.stack, caller)
            for body in node.bodies:
                self._record(body, node)
