"""The small edits that many passes make, and a way to make one in every nested function."""

from collections.abc import Callable, Sequence

from graphkiln import dtypes
from graphkiln.ir import attrs
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.importer import Importer


def edit_everywhere(graph: Graph, edit: Callable[[Graph], bool]) -> bool:
    """Edits inner functions first. `edit` returns whether it changed the graph that it was given.

    A changed function, and each one around it, gives up its submitted name.
    """
    changed = False
    for node in graph.nodes:
        for body in node.bodies if node.regions else ():
            if edit_everywhere(body, edit):
                changed = True
                give_up_name(body)
    return edit(graph) or changed


def give_up_name(body: Graph) -> None:
    """A submitted function is written as it came, for as long as it keeps its name."""
    if body.is_as_submitted:
        body.name = ""


def forbid_inlining(body: Graph) -> None:
    body.attrs = {**body.attrs, "_noinline": attrs.encode("bool", True)}


def drop_attrs(node: Node, *keys: str) -> None:
    node.attrs = {key: value for key, value in node.attrs.items() if key not in keys}


def become_stand_in(node: Node, results: Sequence[Tensor], importer: Importer) -> None:
    """Leaves an IdentityN of the results under the node's name, or a NoOp if there are none."""
    if results:
        types = attrs.encode("list(type)", [dtypes.base(each.dtype) for each in results])
        node.become(importer.node(node.name, "IdentityN", {"T": types}, results))
    else:
        node.become(importer.node(node.name, "NoOp", {}))
