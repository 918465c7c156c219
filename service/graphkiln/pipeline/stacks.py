"""Groups a cluster's variables, because a job pays for each buffer that crosses to jaxlib."""

from collections.abc import Hashable

from graphkiln.analysis import effects
from graphkiln.analysis.facts import FactTable
from graphkiln.passes.encapsulate import Subgraph
from graphkiln_client._donation import SMALLEST_DONATED_BYTES
from graphkiln_client.v1 import report_pb2

_LARGEST_STACKED = 64 << 10
"""In bytes. Copying a larger variable costs more than its own crossing."""
_STATE_WORTH_DONATING = 128 << 20
"""Donation saves a second copy of the state, but leaves the variables empty during the step."""


def stacks(subgraph: Subgraph, table: FactTable) -> list[report_pb2.Stack]:
    """Goes by the members, since a later pass may add nodes to the body that the table lacks."""
    written = {
        facts.variable.identity
        for node in subgraph.members
        if node.stateful or node.regions
        for inner in effects.nested_nodes(node)
        if effects.is_update(inner)
        for facts in table.inputs(inner)
        if facts.variable
    }
    variables = [
        (position, facts, facts.variable.identity in written)
        for position, facts in enumerate(map(table.of, subgraph.inputs))
        if facts.variable
    ]
    state = sum(facts.byte_count or 0 for _, facts, updated in variables if updated)
    found: dict[Hashable, report_pb2.Stack] = {}
    for position, facts, updated in variables:
        size = facts.byte_count
        shares = size is not None and size <= _LARGEST_STACKED
        donated = (
            updated and state >= _STATE_WORTH_DONATING and (size or 0) >= SMALLEST_DONATED_BYTES
        )
        key = (facts.spec, updated) if shares else position
        if key not in found:
            found[key] = report_pb2.Stack(updated=updated, donated=donated)
        found[key].arguments.append(position)
    return list(found.values())
