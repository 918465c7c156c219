"""What to do with each op that has an XLA kernel, so that results stay TensorFlow's.

It applies under `semantics=tensorflow`, to ops whose kernel, types and shapes XLA accepts.
"""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from graphkiln import dtypes
from graphkiln.analysis import xla_ops
from graphkiln.analysis.facts import Facts
from graphkiln.ir import kinds
from graphkiln.ir.graph import Node


class Action(Enum):
    COMPILE = "compile"
    GUARD = "guard"
    """Compile it, after a host check that raises where TensorFlow's kernel would."""
    REPAIR = "repair"
    """Compile it with a few more ops that restore TensorFlow's result."""
    HOST = "host"


class Treatment(NamedTuple):
    action: Action
    reason: str = ""
    """How XLA's kernel differs, as a clause for the report."""
    remedy: str = ""
    """The name of the guard or of the repair."""


_PLAIN = Treatment(Action.COMPILE)


def treatment(node: Node, inputs: Sequence[Facts], target: str) -> Treatment:
    """`target` is `cpu` or `cuda`."""
    if node.op in kinds.CHECKS:
        return Treatment(Action.HOST, "XLA would drop the check")
    if xla_ops.is_random(node):
        return Treatment(Action.HOST, "XLA would draw other numbers from the same seed")
    if node.op in ("Div", "FloorDiv", "FloorMod") and inputs[1].dtype in dtypes.INTEGERS:
        return Treatment(Action.GUARD, "XLA does not raise on a division by zero", "divisor")
    if node.op == "Relu" and inputs[0].dtype in dtypes.FLOATS:
        return Treatment(Action.REPAIR, "XLA may turn NaN into a number", "keep_nan")
    return _PLAIN
