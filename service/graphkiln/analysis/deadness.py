"""When each node of a TensorFlow 1 graph runs: in which loop frame, and under which conditions.

A node's conditions are a set of terms that must all hold. Nodes with equal sets are live together.
Where that cannot be worked out, a node gets a term of its own, which keeps it apart.
"""

from collections.abc import Hashable
from typing import NamedTuple

from graphkiln.analysis.loops import unwrapped
from graphkiln.ir import kinds
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ops import registry

Frame = tuple[bytes, ...]

_OPTIMISTIC_ROUNDS = 3


class _Term(NamedTuple):
    frame: Frame
    subject: Hashable
    branch: int = 0
    branches: int = 0


class Liveness(NamedTuple):
    frame: Frame = ()
    terms: frozenset[_Term] = frozenset()


_ITERATING, _FIRST_ITERATION = "iterating", "first iteration"


def has_dataflow_control(graph: Graph) -> bool:
    return any(
        node.op in kinds.DATAFLOW_CONTROL or registry.info(node).receives for node in graph.nodes
    )


def liveness(graph: Graph) -> dict[Node, Liveness]:
    """Empty for a graph whose nodes all run always."""
    if not has_dataflow_control(graph):
        return {}
    loop_merges = {node for node in graph.nodes if _back_edges(node)}
    irregular: set[Node] = set()
    for _ in range(_OPTIMISTIC_ROUNDS):
        live = _sweep(graph, irregular)
        failed = {merge for merge in loop_merges - irregular if not _recurs(merge, live)}
        if not failed:
            return live
        irregular |= failed
    return _sweep(graph, loop_merges)


def _sweep(graph: Graph, irregular: set[Node]) -> dict[Node, Liveness]:
    live: dict[Node, Liveness] = {}
    for node in graph.nodes:
        is_merge = node.op in kinds.MERGES
        inputs = [
            of_tensor(t, live) for t in node.inputs if not is_merge or t not in _back_edges(node)
        ]
        waits = list(dict.fromkeys([*inputs, *(live[each] for each in node.controls)]))
        frame = max((each.frame for each in waits), key=len, default=())
        if is_merge:
            terms = None if node in irregular else _any_of(inputs, bool(_back_edges(node)))
            live[node] = _opaque(node, frame) if terms is None else Liveness(frame, terms)
        elif node.op == "ControlTrigger" or registry.info(node).receives:
            live[node] = _opaque(node, frame)
        elif len(waits) == 1:
            live[node] = _crossing(node, waits[0])
        else:
            terms = frozenset(term for each in waits for term in each.terms)
            live[node] = _crossing(node, Liveness(frame, terms))
    return live


def of_tensor(tensor: Tensor, live: dict[Node, Liveness]) -> Liveness:
    node, port = tensor
    frame, terms = live[node]
    if node.op not in kinds.SWITCHES:
        return live[node]
    taken = _Term(frame, unwrapped(node.inputs[1]), port, len(node.dtypes))
    return Liveness(frame, terms | {taken})


def _crossing(node: Node, inside: Liveness) -> Liveness:
    """Adds or removes a loop's own terms at its entrances and exits."""
    frame, terms = inside
    if node.op in kinds.ENTERS:
        frame = (*frame, node.attr("frame_name"))
        subjects = (_ITERATING,) if node.attr("is_constant") else (_ITERATING, _FIRST_ITERATION)
        return Liveness(frame, terms | {_Term(frame, subject) for subject in subjects})
    if node.op in kinds.EXITS:
        own = {term for term in terms if term.frame == frame}
        if len(own) == 2 and any(_is_loop_test(term, 0) for term in own):
            return Liveness(frame[:-1], terms - own)
        return _opaque(node, frame[:-1])
    return inside


def _any_of(choices: list[Liveness], in_loop: bool) -> frozenset[_Term] | None:
    options = {each.terms for each in choices}
    if in_loop:
        first = {_Term(each.frame, _FIRST_ITERATION) for each in choices}
        return choices[0].terms - first if len(choices) == 1 else None
    if len(options) < 2:
        return next(iter(options), None)
    common = frozenset.intersection(*options)
    rest = [term for option in options for term in option - common]
    covers = len(rest) == len(options) == rest[0].branches
    return common if covers and len({term.subject for term in rest}) == 1 else None


def _recurs(merge: Node, live: dict[Node, Liveness]) -> bool:
    """Whether a loop's Merge is live in exactly the iterations that the loop's test allows."""
    for tensor in _back_edges(merge):
        again = live[tensor.node].terms
        extra = again - live[merge].terms
        if not again >= live[merge].terms or [_is_loop_test(t, 1) for t in extra] != [True]:
            return False
    return True


def _is_loop_test(term: _Term, branch: int) -> bool:
    subject = term.subject
    return isinstance(subject, Tensor) and subject.node.op == "LoopCond" and term.branch == branch


def _back_edges(node: Node) -> list[Tensor]:
    if node.op not in kinds.MERGES:
        return []
    return [tensor for tensor in node.inputs if tensor.node.op in kinds.NEXT_ITERATIONS]


def _opaque(node: Node, frame: Frame) -> Liveness:
    return Liveness(frame, frozenset({_Term(frame, node)}))
