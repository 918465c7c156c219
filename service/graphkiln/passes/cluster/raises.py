"""The host's half of a cluster's checks: the same ops again, on what the cluster says it saw."""

from collections.abc import Mapping

from graphkiln import dtypes
from graphkiln.analysis import effects
from graphkiln.analysis.compilability import Refusal
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ops.common import compare
from graphkiln.passes.cluster.bodies import drop_args
from graphkiln.passes.cluster.flags import FlaggedCheck, Flags
from graphkiln.passes.encapsulate import Subgraph
from graphkiln.passes.unit import Unit

_RAISES = Refusal("guard", "It raises the error of a check that a cluster makes.")


class Raises:
    """Making it changes the cluster's body, and not yet the graph."""

    def __init__(self, subgraph: Subgraph, unit: Unit) -> None:
        self._subgraph = subgraph
        self._unit = unit
        body, flags = subgraph.body, Flags(unit)
        self._result_count = len(body.results)
        pairs = zip(body.args, subgraph.inputs, strict=True)
        self._strings = {Tensor(arg): e for arg, e in pairs if e.dtype == dtypes.STRING}
        self._failure = flags.add_to(body) if any(map(effects.is_check, body.nodes)) else None
        self._checks = flags.checks
        if self._failure:
            evidence = (each for check in self._checks for each in check.evidence.values())
            added = list(dict.fromkeys([self._failure, *evidence]))
            body.results, subgraph.outputs = body.results + added, subgraph.outputs + added
            body.effects = {node.name: node for node in body.nodes if node.acts}
            drop_args(subgraph, {each.node for each in self._strings})
            _drop_strings(body)

    def after(self, call: Node, graph: Graph) -> list[Node]:
        """The nodes that follow the call. The last hands its results on, once nothing raised."""
        if not self._failure:
            return []
        importer, inference = self._unit.importer, self._unit.inference
        returned = dict(zip(self._subgraph.outputs, call.outputs, strict=True))
        nodes: list[Node] = []
        raising = []
        for position, check in enumerate(self._checks, 1):
            build = Builder(importer, inference, graph, check.node, "raise")
            build.after([call])
            shown = {key: returned[each] for key, each in check.evidence.items()} | self._strings
            raising.append(_raise(build, check, returned[self._failure], position, shown))
            nodes += build.nodes
        build = Builder(importer, inference, graph, call, "checked")
        build.after(raising)
        results = call.outputs[: self._result_count]
        nodes.append(build.node("IdentityN", results) if results else build.node("NoOp"))
        self._unit.refusals.update(dict.fromkeys(nodes, _RAISES))
        return nodes


def add_raises(graph: Graph, raises: Mapping[Node, Raises]) -> None:
    """For calls that are in the graph. Whatever used one now waits for its checks."""
    following = {call: nodes for call, each in raises.items() if (nodes := each.after(call, graph))}
    ends = {call: nodes[-1] for call, nodes in following.items()}
    results = {Tensor(call, e.port): e for call, end in ends.items() for e in end.outputs}
    graph.rewire(results, ends)
    graph.nodes = [each for node in graph.nodes for each in (node, *following.get(node, ()))]
    if following:
        graph.sort()


def _raise(
    build: Builder, check: FlaggedCheck, failure: Tensor, position: int, shown: dict[Tensor, Tensor]
) -> Node:
    def on_the_host(tensor: Tensor) -> Tensor:
        if tensor not in shown:
            shown[tensor] = Tensor(build.copy(tensor.node, map(on_the_host, tensor.node.inputs)))
        return shown[tensor]

    node = check.node
    if node.op == "CheckNumerics":
        return build.copy(node, [shown[node.inputs[0]]])
    passed = compare(build, "NotEqual", failure, position)
    return build.copy(node, [passed, *map(on_the_host, node.inputs[1:])])


def _drop_strings(body: Graph) -> None:
    for graph in body.walk():
        strings = {node for node in graph.nodes if dtypes.STRING in node.dtypes}
        graph.nodes = [node for node in graph.nodes if node not in strings]
        graph.effects = {key: node for key, node in graph.effects.items() if node not in strings}
        for node in graph.nodes if strings else ():
            node.controls = [each for each in node.controls if each not in strings]
        graph.prune()
