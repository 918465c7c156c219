"""Generates a cluster's inputs. It needs only NumPy."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DATA, WEIGHT, STATE = "data", "weight", "state"
"""A matrix product reads a weight. State, such as an optimizer's, may have to be positive."""

_POOL_SIZE = 65_537
"""A prime, so that no two rows of a large tensor are alike."""
_SMALL_STATE = 0.01
"""Beside larger state, a wrong gradient would not show."""


class Parameter(NamedTuple):
    dtype: str
    shape: Sequence[int]
    role: str


class Ranges(NamedTuple):
    signed: bool
    integers: tuple[int, int]
    """Both ends are included."""


RANGES = (Ranges(True, (0, 3)), Ranges(False, (0, 1)), Ranges(False, (1, 1)), Ranges(False, (0, 0)))
"""To try in turn, since no guard stands before the cluster here, and logarithms want positives."""


def generate(parameters: Sequence[Parameter], ranges: Ranges, seed: int) -> list[Array]:
    random = np.random.default_rng(seed)
    return [_values(each, ranges, random) for each in parameters]


def nudged(inputs: Sequence[Array], amount: float, seed: int) -> list[Array]:
    """Each float is off by up to that share of itself."""
    random = np.random.default_rng(seed)
    return [
        np.asarray(
            each * np.resize(1 + amount * random.uniform(-1, 1, _pool(each.size)), each.shape)
        ).astype(each.dtype)
        if is_inexact(each.dtype)
        else each
        for each in inputs
    ]


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"


def _pool(size: int) -> int:
    return max(1, min(size, _POOL_SIZE))


def _values(parameter: Parameter, ranges: Ranges, random: np.random.Generator) -> Array:
    dtype, shape = np.dtype(parameter.dtype), parameter.shape
    count = _pool(math.prod(shape))
    pool: Array
    if dtype.kind == "b":
        pool = random.random(count) < (0.75 if shape or ranges.signed else 1)
    elif not is_inexact(dtype):
        low, high = ranges.integers
        # A scalar is often a count, and a loop that never runs shows nothing.
        pool = random.integers(low if shape else high, high + 1, count)
    else:
        pool = _floats(parameter, ranges, random, count)
        if dtype.kind == "c":
            pool = pool + 1j * _floats(parameter, ranges, random, count)
    return np.resize(pool.astype(dtype), shape)


def _floats(parameter: Parameter, ranges: Ranges, random: np.random.Generator, count: int) -> Array:
    shape, role = parameter.shape, parameter.role
    fan_in = max(1, math.prod(shape[:-1]))
    if role == WEIGHT and ranges.signed:
        return random.standard_normal(count) / math.sqrt(fan_in)
    if role == DATA and ranges.signed and shape:
        return random.standard_normal(count)
    scale = {WEIGHT: 2 / fan_in, STATE: _SMALL_STATE if len(shape) > 1 else 1}.get(role, 1)
    return scale * random.uniform(0.1, 0.9, count)
