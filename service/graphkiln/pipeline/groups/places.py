"""The line, or failing that the name scope, that answers for an op."""

from typing import NamedTuple

from graphkiln.ir.debug_info import Frame
from graphkiln.ir.graph import Node
from graphkiln.pipeline.groups.gradients import Gradients, local_name
from graphkiln.pipeline.groups.layout import Layout
from graphkiln.pipeline.groups.origins import Origins, is_accumulator
from graphkiln.pipeline.user_frames import user_frame

_DEEPEST_SCOPE = 2


class Place(NamedTuple):
    source: Frame | None
    scope: str = ""

    @property
    def outermost(self) -> "Place":
        """An optimizer or a branch opens a scope for each of its ops, and is still one thing."""
        return Place(self.source, self.scope.partition("/")[0])


def places(layout: Layout, origins: Origins) -> dict[Node, Place]:
    gradients = Gradients(layout)
    found = {}
    for node in layout.host:
        owner = layout.guarded.get(node, node)
        # A gradient adds these lists to the forward loop, under the gradient's own stack.
        maker = origins.list_of(owner)
        if maker and is_accumulator(maker) and not owner.regions:
            owner = maker
        found[node] = _place(gradients.forward(owner), layout)
    return found


def _place(node: Node, layout: Layout) -> Place:
    if frame := user_frame(node.origin.stack):
        return Place(frame)
    holder = layout.holder(node)
    scopes = local_name(node)[1].split("/")
    # A branch or loop opens a scope of its own name.
    scope = "/".join((scopes if node.regions else scopes[:-1])[:_DEEPEST_SCOPE])
    return _place(holder, layout) if holder and not scope else Place(None, scope)
