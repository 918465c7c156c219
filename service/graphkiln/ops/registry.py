"""Looks an op up: its record, its rule, and what TensorFlow registers for its XLA kernel."""

import json
from collections.abc import Iterable, Sequence
from importlib import resources

from graphkiln import dtypes
from graphkiln.ir import kinds
from graphkiln.ir.facts import Facts
from graphkiln.ir.graph import Node
from graphkiln.ops import (
    control,
    elementwise,
    host_ops,
    images,
    indexing,
    layout,
    linalg,
    nn,
    pooling,
    random,
    reductions,
    variables,
)
from graphkiln.ops.records import NO_TEST, OTHER_NUMBERS, Action, OpInfo, Rule, Support, host

_FAMILIES = (
    *(control, elementwise, host_ops, images, indexing, layout, linalg, nn, pooling, random),
    *(reductions, variables),
)

AS_IT_IS = Rule(Action.COMPILE)
NOT_TESTED = host(NO_TEST)
_OTHER_NUMBERS = host(OTHER_NUMBERS)


def by_name(records: Iterable[OpInfo]) -> dict[str, OpInfo]:
    found: dict[str, OpInfo] = {}
    for record in records:
        for name in record.names.split():
            if found.setdefault(name, record) is not record:
                raise ValueError(f"The op {name} has two records.")
    return found


OPS = by_name(record for family in _FAMILIES for record in family.OPS)
_UNKNOWN = OpInfo("")

LOWERED = frozenset(name for name, each in OPS.items() if each.support is not Support.NONE)
"""The only ops that TensorFlow is given to lower."""

# scripts/generate_xla_registrations.py copies these from TensorFlow.
_REGISTERED = json.loads(resources.files(__package__).joinpath("xla_kernels.json").read_text())
_CONSTANT_INPUTS: dict[str, list[str]] = _REGISTERED["constant_inputs"]
VARIABLE_ACCESS: dict[str, str] = _REGISTERED["variable_access"]
"""`read`, `write` or `read_write`, for each op that XLA can apply to a resource variable."""


def info(node: Node) -> OpInfo:
    return OPS.get(node.op, _UNKNOWN)


def rule_for(node: Node, inputs: Sequence[Facts], target: str) -> Rule:
    """Under `semantics=tensorflow`, for an op that XLA accepts. `target` is `cpu` or `cuda`."""
    record = info(node)
    rules = (each for each in record.rules if target in each.targets)
    found = next((each for each in rules if each.fits(node, inputs)), AS_IT_IS)
    if found.action is Action.HOST or record.support is Support.COMPLEX:
        return found
    types = [*node.dtypes, *(each.spec.dtype for each in inputs)]
    if record.support is Support.REAL and dtypes.COMPLEX.isdisjoint(types):
        return found
    return _OTHER_NUMBERS if record.random else NOT_TESTED


def constant_inputs(node: Node) -> list[int]:
    """The positions of the inputs that XLA must know when it compiles the op."""
    names = _CONSTANT_INPUTS.get(node.op)
    if not names:
        return []
    return [index for index, name in enumerate(node.input_names) if name in names]


def writes_variable(node: Node) -> bool:
    return VARIABLE_ACCESS.get(node.op, "read") != "read"


def is_heavy(node: Node) -> bool:
    return bool(node.regions) or info(node).heavy


def flops(node: Node, inputs: Sequence[Facts], outputs: Sequence[Facts]) -> tuple[float, bool]:
    """The operations of one run, and whether the shapes were all known. An unknown size is 1.

    A product and a sum count as two operations.
    """
    count = info(node).flops
    if not count or node.regions or node.op in kinds.PLUMBING or node.op in kinds.DATAFLOW_CONTROL:
        return 0.0, True
    numbers = [each for each in (*inputs, *outputs) if each.dtype in dtypes.INEXACT]
    if not numbers or dtypes.STRING in node.dtypes:
        return 0.0, True
    sized = all(each.is_static for each in numbers)
    if callable(count):
        return count(node, inputs, outputs), sized
    return count * max(each.element_count for each in numbers), sized
