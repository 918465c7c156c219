"""Traces the shapes that TensorFlow rejects back to the feeds or arguments that a request gave."""

from collections.abc import Collection, Iterator
from itertools import islice

from graphkiln.analysis.inference import Inference
from graphkiln.ir import kinds
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.files import Input
from graphkiln.ir.serde.signature_defs import with_port
from graphkiln.options import Options
from graphkiln.passes.unit import Unit
from graphkiln_client.v1 import report_pb2

_MOST_TRACED = 5


def given_inputs(request: Input, options: Options, report: report_pb2.Report) -> set[str]:
    """The names of those that the request has a spec for."""
    if options.args:
        return {each.name for each in report.inputs}
    return {with_port(request.keys.feed(name)) for name, spec in options.feed_specs() if spec}


def shape_conflicts(unit: Unit, given: Collection[str]) -> list[report_pb2.ShapeConflict]:
    """`unit` is as it was read."""
    graph = unit.graph
    names = {Tensor(arg): arg.name for arg in graph.args} | {t: t.name for t in graph.feeds}
    passed, inference = _passed_tensors(graph), unit.inference
    found = []
    for node in islice(_unavoidable(graph, inference), _MOST_TRACED):
        reason = inference.errors[node]
        reached = _reached(node, names.keys(), passed)
        if inputs := [name for t, name in names.items() if t in reached and name in given]:
            found.append(
                report_pb2.ShapeConflict(node=node.name, op=node.op, reason=reason, inputs=inputs)
            )
    return found


def _unavoidable(graph: Graph, inference: Inference) -> Iterator[Node]:
    """Graphs often have a branch for other shapes, so only what dooms a result or a loop counts."""
    needed = {*graph.kept, *graph.effects.values(), *(each.node for each in graph.results)}
    needed.update(node for node in graph.nodes if node.op in kinds.NEXT_ITERATIONS)
    needed -= _in_branches(graph)
    for node in reversed(graph.nodes):
        if node in needed and (node.op not in kinds.MERGES or node in inference.doomed):
            needed.update((each.node for each in node.inputs), node.controls)
    for node in filter(needed.__contains__, graph.nodes):
        if node in inference.errors:
            yield node
        if not _has_selector(node):
            for body in node.bodies:
                yield from _unavoidable(body, inference)


def _in_branches(graph: Graph) -> set[Node]:
    """The nodes between a conditional's Switch and its Merge."""
    inside: set[Node] = set()
    for node in graph.nodes:
        sources = [*(each.node for each in node.inputs), *node.controls]
        opens = node.op in kinds.SWITCHES and all(each.op != "LoopCond" for each in sources)
        if opens or (node.op not in kinds.MERGES and not inside.isdisjoint(sources)):
            inside.add(node)
    return inside


def _has_selector(node: Node) -> bool:
    return node.op in kinds.IFS or node.op in kinds.CASES


def _passed_tensors(graph: Graph) -> dict[Node, Tensor]:
    """What each argument of a call, a branch or a loop starts as."""
    passed: dict[Node, Tensor] = {}
    for node in (node for each in graph.walk() for node in each.nodes):
        for body in node.bodies:
            passed.update(zip(body.args, node.inputs[_has_selector(node) :], strict=False))
    return passed


def _reached(start: Node, fed: Collection[Tensor], passed: dict[Node, Tensor]) -> set[Tensor]:
    reached: set[Tensor] = set()
    visited, pending = {start}, list(start.inputs)
    while pending:
        reached.add(tensor := pending.pop())
        if tensor not in fed and (node := tensor.node) not in visited:
            visited.add(node)
            pending += [passed[node]] if node in passed else node.inputs
    return reached
