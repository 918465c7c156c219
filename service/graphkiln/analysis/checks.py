"""Which checks a cluster can carry as a flag, and which strings are only their messages."""

from collections.abc import Sequence

from graphkiln import dtypes
from graphkiln.ir import kinds
from graphkiln.ir.facts import Facts
from graphkiln.ir.graph import Graph, Node
from graphkiln.ir.traversal import producers_of, readers
from graphkiln.specs import Spec

_FORMATTING = {"Const", "Identity", "Add", "AddV2", "AsString", "StringFormat", "StringJoin"}
_BESIDE_AN_ASSERT = {kinds.ARG, "Const", "Identity", "NoOp", "Assert"}


def can_be_flagged(node: Node, inputs: Sequence[Facts]) -> bool:
    if node.op == "Assert" or is_lazy_assert(node):
        is_plain = all(e.dtype in dtypes.NUMERIC or e.dtype == dtypes.STRING for e in inputs)
        return is_plain and inputs[0].spec == Spec(dtypes.BOOL, ())
    return node.op == "CheckNumerics"


def is_lazy_assert(node: Node) -> bool:
    """The branch that `tf.Assert` makes, so that its data is copied only if it fails."""
    if node.op not in kinds.IFS or not {dtypes.BOOL}.issuperset(node.dtypes):
        return False
    ops = {each.op for body in node.bodies for each in body.nodes}
    return "Assert" in ops and ops <= _BESIDE_AN_ASSERT


def message_nodes(body: Graph) -> set[Node]:
    """Those that make strings which only assertions read."""
    makers = [n for n in body.nodes if n.dtypes == (dtypes.STRING,) and n.op in _FORMATTING]
    found: set[Node] = set()
    consumers = readers(body.nodes if makers else (), producers_of)
    returned = {each.node for each in body.results}
    for node in reversed(makers):
        if node not in returned and all(
            each in found or each.op == "Assert" or is_lazy_assert(each) for each in consumers[node]
        ):
            found.add(node)
    return found
