"""The scopes by which a program, or the scoping pass, keeps ops in different clusters."""

from collections.abc import Sequence

from graphkiln.ir.graph import Node

USER = "_XlaScope"
INTERNAL = "_XlaInternalScope"


def joined(candidates: Sequence[Node], attributes: Sequence[str]) -> dict[Node, tuple[bytes, ...]]:
    """The scope of each node, in dependency order, by each attribute. Empty if none has any."""
    found = [each for name in attributes if (each := _joined(candidates, name))]
    return {node: tuple(each[node] for each in found) for node in candidates} if found else {}


def _joined(candidates: Sequence[Node], attribute: str) -> dict[Node, bytes]:
    """A node without a scope takes that of an input, or else of a reader, or else the first."""
    scope = {
        n: n.attrs[attribute] for n in candidates if attribute in n.attrs and n.attr(attribute)
    }
    if not scope:
        return {}
    first = next(iter(scope.values()))
    for node in candidates:
        # A constant serves every scope, so it tells nothing about its reader's.
        sources = (each for each in node.predecessors() if each in scope and each.op != "Const")
        if node not in scope and (source := next(sources, None)):
            scope[node] = scope[source]
    for node in reversed(candidates):
        for source in node.predecessors() if node in scope else ():
            scope.setdefault(source, scope[node])
    return {node: scope.get(node, first) for node in candidates}
