"""Keeps a new call from leading Grappler to a wrong result.

Grappler cancels `Neg(Identity(Neg(x)))` by rewiring the Identity, so if the outer op is fetched
too, it gives the wrong sign. Inlining a call puts just such an Identity after its result.
"""

from collections.abc import Iterable

from graphkiln.ir.graph import Graph
from graphkiln.passes.edits import forbid_inlining

_INVOLUTIONS = frozenset({"Conj", "Invert", "LogicalNot", "Neg", "Reciprocal"})


def shield_fetched_involutions(top: Graph, bodies: Iterable[Graph]) -> None:
    fetched = {node.op for node in top.kept} & _INVOLUTIONS
    for body in bodies if fetched else ():
        if not body.is_as_submitted and any(node.op in fetched for node in body.nodes):
            forbid_inlining(body)
