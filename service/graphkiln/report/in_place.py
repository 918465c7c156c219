"""Decides which clusters write their variables' new values over the old ones."""

from collections.abc import Hashable

from graphkiln.analysis import effects
from graphkiln.ir.facts import FactTable
from graphkiln.ir.traversal import nested_nodes
from graphkiln.ops import registry
from graphkiln.passes.encapsulate import Subgraph

_STATE_WORTH_SAVING = 128 << 20
"""In bytes. It saves a second copy of the state, but XLA then adds copies that slow a step."""
_TABLES_WORTH_SAVING = 256 << 10


def updates_in_place(subgraph: Subgraph, table: FactTable) -> bool:
    """Goes by the members, since a later pass may add nodes to the body that the table lacks."""
    is_sparse: dict[Hashable, bool] = {}
    holders = (node for node in subgraph.members if node.stateful or node.regions)
    for update in (e for node in holders for e in nested_nodes(node) if effects.is_update(e)):
        for identity in (e.variable.identity for e in table.inputs(update) if e.variable):
            is_sparse[identity] = is_sparse.get(identity, True) and registry.info(update).scatters
    sizes = {
        facts.variable.identity: facts.byte_count or 0
        for facts in map(table.of, subgraph.inputs)
        if facts.variable and facts.variable.identity in is_sparse
    }
    state = sum(sizes.values())
    # Otherwise a step that updates a few rows of a table would copy all of it.
    tables = sum(size for identity, size in sizes.items() if is_sparse[identity])
    return state >= _STATE_WORTH_SAVING or tables >= max(_TABLES_WORTH_SAVING, state - tables)
