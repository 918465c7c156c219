"""Applies one edit to a graph and to the functions nested in it."""

from collections.abc import Callable

from graphkiln.ir.graph import Graph


def edit_everywhere(graph: Graph, edit: Callable[[Graph], bool]) -> bool:
    """Edits inner functions first. `edit` returns whether it changed the graph that it was given.

    A changed function, and each one around it, gives up its submitted name.
    """
    changed = False
    for node in graph.nodes:
        for body in node.bodies if node.regions else ():
            if edit_everywhere(body, edit):
                changed = True
                if body.is_as_submitted:
                    body.name = ""
    return edit(graph) or changed
