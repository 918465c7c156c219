"""The small edits that many passes make."""

from collections.abc import Sequence

from graphkiln import dtypes
from graphkiln.ir import attrs
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.importer import Importer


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
