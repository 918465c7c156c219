"""Gives the stages of a pipeline scopes of their own, so that they go on running side by side."""

from itertools import count

from graphkiln.analysis import scopes
from graphkiln.errors import InvalidInput
from graphkiln.ir import attrs
from graphkiln.ir.graph import Node
from graphkiln.ir.traversal import reached, readers, sources_of
from graphkiln.passes.unit import Unit

_MOST_STAGES = 256
"""A scope names every stage that its node belongs to, so each stage costs a walk of the graph."""


def scope_stages(unit: Unit) -> None:
    """Scopes what leads to each Stage, and what follows from each Unstage."""
    nodes = unit.graph.nodes
    ends = [node for op in ("Unstage", "Stage") for node in nodes if node.op == op]
    if len(ends) > _MOST_STAGES:
        raise InvalidInput(f"scope-stages takes at most {_MOST_STAGES} Stage and Unstage ops.")
    after = readers(unit.graph.nodes, sources_of)
    parts = {node: _parts(node) for node in nodes}
    taken = {part for each in parts.values() for part in each}
    fresh = (name for name in (b"_%d" % number for number in count()) if name not in taken)
    for end, name in zip(ends, fresh, strict=False):
        for node in reached([end], sources_of if end.op == "Stage" else after.__getitem__):
            parts[node].append(name)
    for node, each in parts.items():
        if each:
            node.attrs = {**node.attrs, scopes.INTERNAL: attrs.encode("string", b"&".join(each))}


def _parts(node: Node) -> list[bytes]:
    scope = node.attr(scopes.INTERNAL, b"")
    if not isinstance(scope, bytes):
        raise InvalidInput(f"The attribute {scopes.INTERNAL} of {node} is not a string.")
    return scope.split(b"&") if scope else []
