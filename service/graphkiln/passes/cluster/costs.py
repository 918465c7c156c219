"""Weighs what a cluster saves against its launch, for one that a host loop calls each time round.

The prices are microseconds on one CPU core, as benchmarks/loops.py measures them. They need only
be right within a factor of two: near the line, neither choice loses much.
"""

from collections.abc import Sequence

from graphkiln import dtypes
from graphkiln.ir import kinds
from graphkiln.ir.facts import FactTable
from graphkiln.ir.graph import Node
from graphkiln.ops import registry

_LAUNCH = 90.0
_ARGUMENT = 1.0
_HOST_OP = 1.0
"""What TensorFlow's executor spends on an op, less what XLA's does."""
_FUSED_BYTE = 5e-5
"""A cheap op's result is not written and read again."""
_LOOP_OVERHEAD_OPS = 10
_TRIPS_IF_UNKNOWN = 16
_SIZE_IF_UNKNOWN = 32


def pays_for_its_launch(members: Sequence[Node], table: FactTable) -> bool:
    inside = set(members)
    taken = {e for node in members for e in node.inputs if e.node not in inside}
    arguments = sum(each.node.op != "Const" for each in taken)
    return sum(_saved(node, table) for node in members) > _LAUNCH + _ARGUMENT * arguments


def _saved(node: Node, table: FactTable) -> float:
    if node.op in kinds.WHILES:
        trips = table.trips.get(node)
        once = sum(_saved(each, table) for body in node.bodies for each in body.nodes)
        count = max(trips[0], min(trips[1], _TRIPS_IF_UNKNOWN)) if trips else _TRIPS_IF_UNKNOWN
        return count * (once + _HOST_OP * _LOOP_OVERHEAD_OPS)
    if node.regions:
        return min(sum(_saved(each, table) for each in body.nodes) for body in node.bodies)
    record = registry.info(node)
    # TensorFlow's optimizer folds what is known.
    if node.op in kinds.PLUMBING or (table[node] and all(each.value for each in table[node])):
        return 0.0
    if record.heavy or record.reshapes or not record.flops or record.random:
        return _HOST_OP
    size = 0.0
    for facts in (each for each in table[node] if each.dtype in dtypes.NUMERIC):
        unknown = sum(each < 0 for each in facts.shape or ())
        size += facts.byte_count or 4 * facts.element_count * _SIZE_IF_UNKNOWN ** min(unknown, 2)
    return _HOST_OP + _FUSED_BYTE * size
