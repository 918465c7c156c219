"""Decides which clusters write their variables' new values over the old ones."""

from graphkiln.analysis import effects
from graphkiln.ir.facts import FactTable
from graphkiln.ir.traversal import nested_nodes
from graphkiln.passes.encapsulate import Subgraph

_STATE_WORTH_SAVING = 128 << 20
"""In bytes. It saves a second copy of the state, but XLA then adds copies that slow a step."""


def updates_in_place(subgraph: Subgraph, table: FactTable) -> bool:
    """Goes by the members, since a later pass may add nodes to the body that the table lacks."""
    written = {
        facts.variable.identity
        for node in subgraph.members
        if node.stateful or node.regions
        for inner in nested_nodes(node)
        if effects.is_update(inner)
        for facts in table.inputs(inner)
        if facts.variable
    }
    state = sum(
        facts.byte_count or 0
        for facts in map(table.of, subgraph.inputs)
        if facts.variable and facts.variable.identity in written
    )
    return state >= _STATE_WORTH_SAVING
