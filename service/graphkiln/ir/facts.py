"""What is known of one tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from graphkiln import dtypes, specs
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ir.values import Value
from graphkiln.specs import Shape, Spec

Bounds = tuple[int, int]
"""Both ends are included."""

MOST_FEEDS_NAMED = 8


class Source(IntEnum):
    """What a tensor's value depends on. Later members change more often."""

    SHAPES = 0
    """Constants and the feeds' shapes."""
    FEED = 1
    """Also a fed size, such as the target of a Reshape."""
    DATA = 2


class Variable(NamedTuple):
    """What a resource handle points at."""

    identity: Hashable | None
    """Equal for handles of one resource; None if it could be any."""
    dtype: int = dtypes.UNKNOWN
    has_scalar_keys: bool = False
    """It is a lookup table that gives one result for each element of its keys."""


class Items(NamedTuple):
    """What a TensorList holds."""

    declared: Shape
    written: Facts | None = None
    """Covers every element stored so far."""
    length: Bounds | None = None
    capacity: int | None = None
    """The number of elements that XLA would set aside."""
    grows: bool = False
    """Made empty and used as a stack, rather than sized and indexed."""
    varies: bool = False
    """Its length depends on data."""


class Facts(NamedTuple):
    dtype: int
    shape: Shape = None
    """For a variable's handle, the shape of the value that it holds."""
    varies: bool = False
    """The shape depends on data, so it may change from step to step under the same feed shapes."""
    feeds: tuple[str, ...] = ()
    """The feeds that would settle what is unknown of the shape, or of a value that is not DATA."""
    proven: bool = True
    """False if the shape rests on an annotation that TensorFlow does not check. Such a shape
    may choose what to compile ahead of time, but no rewrite may depend on it."""
    source: Source = Source.DATA
    value: Value | None = None
    sizes: tuple[int, ...] | None = None
    """The elements of a partly known vector of sizes, with -1 for the unknown ones."""
    bounds: Bounds | None = None
    """Of every element of an integer tensor."""
    variable: Variable | None = None
    items: Items | None = None

    @property
    def is_static(self) -> bool:
        return specs.is_static(self.shape)

    @property
    def is_certain(self) -> bool:
        return self.proven and self.is_static

    @property
    def element_count(self) -> float:
        """For an estimate, in which an unknown size is 1."""
        return math.prod(map(abs, self.shape or ()), start=1.0)

    @property
    def byte_count(self) -> int | None:
        """Of the tensor, or of a variable's value. None unless it is numeric and static."""
        dtype = self.spec.dtype
        if not self.is_static or dtype not in dtypes.NUMERIC:
            return None
        return math.prod(self.shape or ()) * np.dtype(dtypes.NAMES[dtype]).itemsize

    @property
    def spec(self) -> Spec:
        if self.variable and self.variable.dtype:
            return Spec(self.variable.dtype, self.shape, is_variable=True)
        return Spec(self.dtype, self.shape)

    def with_value(self, value: Value) -> Facts:
        bounds = None
        if value.dtype in dtypes.INTEGERS and value.content:
            array = value.array
            bounds = int(array.min()), int(array.max())
        return Facts(
            value.dtype, value.shape, False, (), self.proven, Source.SHAPES, value, None, bounds
        )

    def without_value(self) -> Facts:
        return self._replace(source=Source.DATA, value=None, sizes=None, bounds=None)

    def within(self, low: int, high: int) -> bool:
        """Whether every element is proven to lie in [low, high]."""
        return bool(self.proven and self.bounds and low <= self.bounds[0] <= self.bounds[1] <= high)


class FactTable(dict[Node, tuple[Facts, ...]]):
    """The facts of each node's outputs, nested bodies included."""

    def __init__(self) -> None:
        super().__init__()
        self.trips: dict[Node, Bounds | None] = {}
        """How often each While runs its body, where that has a proven bound."""

    def of(self, tensor: Tensor) -> Facts:
        return self[tensor.node][tensor.port]

    def inputs(self, node: Node) -> list[Facts]:
        return [self[source][port] for source, port in node.inputs]


def unknown(dtype: int) -> Facts:
    """A tensor about which nothing can be said."""
    return Facts(dtypes.base(dtype), varies=dtype not in (dtypes.RESOURCE, dtypes.VARIANT))


def feeds_of(facts: Iterable[Facts]) -> tuple[str, ...]:
    named = [each.feeds for each in facts if each.feeds]
    if len(named) < 2:
        return named[0] if named else ()
    return tuple(sorted({name for names in named for name in names})[:MOST_FEEDS_NAMED])


def hull(first: Bounds | None, second: Bounds | None) -> Bounds | None:
    return first and second and (min(first[0], second[0]), max(first[1], second[1]))


def either(first: Facts, second: Facts, *, repeated: bool = False) -> Facts:
    """The facts of a tensor that is one or the other.

    A loop passes `repeated`, which gives up on bounds that move, so that iterating ends.
    """
    proven = first.proven and second.proven
    if first.value is not None and first.value == second.value:
        return first._replace(proven=proven)
    bounds = hull(first.bounds, second.bounds)
    return Facts(
        first.dtype,
        specs.widened(first.shape, second.shape),
        first.varies or second.varies or not specs.compatible(first.shape, second.shape),
        feeds_of((first, second)),
        proven,
        bounds=None if repeated and bounds != first.bounds else bounds,
        variable=first.variable if first.variable == second.variable else None,
        items=first.items and second.items and _either_list(first.items, second.items, repeated),
    )


def _either_list(first: Items, second: Items, repeated: bool) -> Items | None:
    if first.grows != second.grows:
        return None
    written = first.written or second.written
    if first.written and second.written:
        written = either(first.written, second.written, repeated=repeated)
    same_length = first.length == second.length
    return Items(
        specs.widened(first.declared, second.declared),
        written,
        first.length if same_length else None,
        first.capacity if first.capacity == second.capacity else None,
        first.grows,
        first.varies or second.varies or not same_length,
    )


@functools.cache
def type_range(dtype: int) -> Bounds:
    limits = np.iinfo(dtypes.NAMES[dtype])
    return int(limits.min), int(limits.max)
