"""What TensorFlow's XLA kernels ask of an op's inputs.

xla_ops.json lists the registrations of TensorFlow 2.22, which its Python API does not expose.
"""

import json
from importlib import resources

from graphkiln.ir.graph import Node

_TABLES = json.loads(resources.files("graphkiln.analysis").joinpath("xla_ops.json").read_text())

VARIABLE_ACCESS: dict[str, str] = _TABLES["variable_access"]
"""`read`, `write` or `read_write`, for each op that XLA can apply to a resource variable."""

METADATA = frozenset(
    {"Rank", "Shape", "ShapeN", "Size", "VariableShape"}
    | {"TensorListElementShape", "TensorListLength"}
)
"""Ops that read only their input's shape."""

DYNAMIC_RESULTS = frozenset(
    {
        *("DynamicPartition", "NonMaxSuppressionV3", "NonMaxSuppressionV4", "SegmentMax"),
        *("SegmentMean", "SegmentMin", "SegmentProd", "SegmentSum", "Unique", "UniqueV2", "Where"),
    }
)
"""Ops whose result's size depends on data. XLA pads it to a bound."""

_CONSTANT_INPUTS: dict[str, list[str]] = _TABLES["constant_inputs"]


def constant_inputs(node: Node) -> list[int]:
    """The positions of the inputs that XLA must know when it compiles the op."""
    names = _CONSTANT_INPUTS.get(node.op)
    if not names:
        return []
    return [index for index, name in enumerate(node.input_names) if name in names]


def writes_variable(node: Node) -> bool:
    return VARIABLE_ACCESS.get(node.op, "read") != "read"


def is_random(node: Node) -> bool:
    return any(word in node.op for word in ("Random", "TruncatedNormal", "Multinomial"))
