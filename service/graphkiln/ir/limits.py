"""How large a graph may be, or say that it is. docs/reference/security.md lists these."""

import math

from graphkiln.errors import InvalidInput
from graphkiln.specs import MAX_RANK, Shape

MAX_NODES = 2_000_000
"""Counted with each call replaced by its callee's nodes."""
MAX_BYTES = 2**31 - 1
"""Counted in the same way. Protobuf cannot write more."""
MAX_MEMBERS = 10_000
"""Of an archive."""
MOST_GROWTH = 100
"""How many times its own size a packed file may expand to, once that is past the next limit."""
FREE_GROWTH_BYTES = 64 << 20
MAX_NESTING = 64
"""How deep calls, branches and loops may nest."""
LONGEST_LIST = 100_000
"""Of tensors, in one argument or result of an op."""
MAX_LISTED = 2_000_000
"""Tensors in all of a graph's long lists, each of which a few bytes can declare."""
SHORT_LIST = 8
"""A node with no more tensors than this does not count toward that."""
MAX_ELEMENTS = 2**48
"""It leaves room for the 64-bit arithmetic on bytes that TensorFlow and XLA abort on."""


def oversize(shape: Shape) -> str:
    """A clause that says how the shape passes a limit, or nothing."""
    if shape is None:
        return ""
    if len(shape) > MAX_RANK:
        return f"has more than {MAX_RANK} dimensions"
    # An empty tensor's other sizes are still multiplied.
    if math.prod(size for size in shape if size > 0) > MAX_ELEMENTS:
        return "has more than 2^48 elements"
    return ""


def check_shape(shape: Shape, what: str) -> None:
    if excess := oversize(shape):
        raise InvalidInput(f"{what} {excess}")
