"""What TensorFlow's shape functions leave out for common host ops.

Text reaches a model through these. Without them its batch size would seem to depend on data, and
nothing after them would compile.
"""

import re
from collections.abc import Sequence

from graphkiln.analysis.facts import Facts
from graphkiln.ir.graph import Node
from graphkiln.specs import Shape

_STATIC_LOOKUP = re.compile(r"_Lookup(_\d+)?/LookupTableFindV2$")
"""How Python names the op for a StaticHashTable. A captured handle tells nothing of its table."""


def refined(node: Node, inputs: Sequence[Facts], shapes: tuple[Shape, ...]) -> tuple[Shape, ...]:
    if node.op == "LookupTableFindV2" and inputs[2].shape == ():
        return (inputs[1].shape,)  # a table with a scalar default holds scalars
    if node.op == "RaggedTensorToTensor" and shapes[0] and shapes[0][0] < 0:
        requested = inputs[0].value and inputs[0].value.array.reshape(-1)[:1].tolist()
        if requested == [-1]:
            return ((_rows(node.attr("row_partition_types")[0], inputs[3]), *shapes[0][1:]),)
    return shapes


def is_guess(node: Node) -> bool:
    """Whether its refined shape may be wrong: a DenseHashTable can take each row as one key."""
    return node.op == "LookupTableFindV2" and not _STATIC_LOOKUP.search(node.name)


def known_sizes(node: Node, inputs: Sequence[Facts], port: int) -> tuple[int, ...] | None:
    """The known elements of an output that is the dense shape of a sparse result."""
    if node.op in ("StringSplit", "StringSplitV2") and port == 2 and inputs[0].shape:
        return inputs[0].shape[0], -1
    return None


def _rows(encoding: bytes, partition: Facts) -> int:
    if encoding == b"FIRST_DIM_SIZE" and partition.value and partition.bounds:
        return max(partition.bounds[0], -1)
    if encoding == b"ROW_SPLITS" and partition.shape and partition.shape[0] > 0:
        return partition.shape[0] - 1
    return -1
