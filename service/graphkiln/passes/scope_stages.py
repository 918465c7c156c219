"""Gives the stages of a pipeline scopes of their own, so that they go on running side by side."""

from collections.abc import Mapping, Sequence
from itertools import count

from graphkiln.analysis import scopes
from graphkiln.errors import InvalidInput
from graphkiln.ir import attrs
from graphkiln.ir.graph import Node
from graphkiln.passes.unit import Unit

_MOST_STAGES = 256
"""A scope names every stage that its node belongs to, so each stage costs a walk of the graph."""


def scope_stages(unit: Unit) -> None:
    """Scopes what leads to each Stage, and what follows from each Unstage."""
    nodes = unit.graph.nodes
    ends = [node for op in ("Unstage", "Stage") for node in nodes if node.op == op]
    if len(ends) > _MOST_STAGES:
        raise InvalidInput(f"scope-stages takes at most {_MOST_STAGES} Stage and Unstage ops.")
    before = {node: [*(tensor.node for tensor in node.inputs), *node.controls] for node in nodes}
    after: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node, sources in before.items():
        for source in sources:
            after[source].append(node)
    parts = {node: _parts(node) for node in nodes}
    taken = {part for each in parts.values() for part in each}
    fresh = (name for name in (b"_%d" % number for number in count()) if name not in taken)
    for end, name in zip(ends, fresh, strict=False):
        for node in _reached(end, before if end.op == "Stage" else after):
            parts[node].append(name)
    for node, each in parts.items():
        if each:
            node.attrs = {**node.attrs, scopes.INTERNAL: attrs.encode("string", b"&".join(each))}


def _parts(node: Node) -> list[bytes]:
    scope = node.attr(scopes.INTERNAL, b"")
    if not isinstance(scope, bytes):
        raise InvalidInput(f"The attribute {scopes.INTERNAL} of {node} is not a string.")
    return scope.split(b"&") if scope else []


def _reached(start: Node, edges: Mapping[Node, Sequence[Node]]) -> set[Node]:
    found, pending = {start}, [start]
    while pending:
        for node in edges[pending.pop()]:
            if node not in found:
                found.add(node)
                pending.append(node)
    return found
