"""Reads the values that a request gives to a function's arguments."""

import json
from collections.abc import Sequence

import numpy as np

from graphkiln import dtypes, specs
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir.values import Value
from graphkiln.specs import Spec


def given_values(written: Sequence[str], arguments: Sequence[Spec]) -> dict[int, Value]:
    """Each of `written` is a position and a value in JSON, such as `1=[4,-1]`."""
    values: dict[int, Value] = {}
    for text in written:
        digits, sign, literal = (part.strip() for part in text.partition("="))
        if not sign or not digits.isdecimal() or len(digits) > 9:
            raise InvalidInput(f"The constant {quoted(text)} is not like 1=[4,-1].")
        position = int(digits)
        if position >= len(arguments):
            raise InvalidInput(
                f"The constant {quoted(text)} is past the function's {len(arguments)} arguments."
            )
        if position in values:
            raise InvalidInput(f"Argument {position} is given two values.")
        spec = arguments[position]
        value = _value(literal, spec)
        if value is None or not specs.compatible(value.shape, spec.shape):
            raise InvalidInput(f"Argument {position} is {spec}, which cannot be {quoted(literal)}.")
        values[position] = value
    return values


def _value(literal: str, spec: Spec) -> Value | None:
    if spec.is_variable or spec.dtype not in dtypes.NUMERIC:
        return None
    fitting = (bool,) if spec.dtype == dtypes.BOOL else (int,)
    rounds = spec.dtype in dtypes.FLOATS or spec.dtype in dtypes.COMPLEX
    try:
        # As objects, or NumPy would read a large integer as a float and `true` as 1.
        elements = np.array(json.loads(literal), object)
        if not all(type(e) in fitting or (rounds and type(e) is float) for e in elements.ravel()):
            return None
        return Value.of(elements.tolist(), spec.dtype)
    except (ValueError, OverflowError, RecursionError, TypeError):
        return None
