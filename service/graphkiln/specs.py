"""A tensor's dtype and shape, and their text form such as `float32[?,32]`."""

import re
from dataclasses import dataclass
from typing import Self

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted, suggestion

Shape = tuple[int, ...] | None
"""None is an unknown rank, and -1 an unknown dimension."""

MAX_RANK = 254
"""TensorFlow's own."""

_SPEC = re.compile(r"(resource:)?(\w+)(?:\[([^\]]*)\])?")
_DIMENSION = re.compile(r"[0-9]{1,18}")
_UNKNOWN_DIMENSIONS = ("?", "-1", "None")


def is_static(shape: Shape) -> bool:
    return shape is not None and -1 not in shape


def compatible(first: Shape, second: Shape) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a == b or a < 0 or b < 0 for a, b in zip(first, second, strict=True)
    )


def narrowed(first: Shape, second: Shape) -> Shape:
    """What is known of a tensor that has both of two compatible shapes."""
    if first is None or second is None:
        return second if first is None else first
    return tuple(map(max, first, second))


def widened(first: Shape, second: Shape) -> Shape:
    """What is known of a tensor that has one shape or the other."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else -1 for a, b in zip(first, second, strict=True))


@dataclass(frozen=True, slots=True)
class Spec:
    """For a variable, `dtype` and `shape` are those of the value that it holds."""

    dtype: int
    shape: Shape = None
    is_variable: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _SPEC.fullmatch("".join(text.split()))
        if not match:
            raise InvalidInput(
                f"{quoted(text)} is not a spec like float32[8,?] or resource:float32[32,4]."
            )
        resource, dtype, dimensions = match.groups()
        if dtype not in dtypes.BY_NAME:
            raise InvalidInput(
                f"Unknown dtype {quoted(dtype)} in {quoted(text)}."
                + suggestion(dtype, dtypes.BY_NAME)
            )
        shape = None if dimensions is None else _parse_shape(dimensions, text)
        return cls(dtypes.BY_NAME[dtype], shape, bool(resource))

    @property
    def tensor_dtype(self) -> int:
        """Of the tensor that is passed: for a variable, its handle."""
        return dtypes.RESOURCE if self.is_variable else self.dtype

    def __str__(self) -> str:
        text = ("resource:" if self.is_variable else "") + dtypes.name(self.dtype)
        if self.shape is None:
            return text
        return f"{text}[{','.join('?' if size < 0 else str(size) for size in self.shape)}]"


def _parse_shape(dimensions: str, text: str) -> tuple[int, ...]:
    parts = dimensions.removesuffix(",").split(",") if dimensions else []
    if len(parts) > MAX_RANK:
        raise InvalidInput(f"{quoted(text)} has more than {MAX_RANK} dimensions.")
    for part in parts:
        if part not in _UNKNOWN_DIMENSIONS and not _DIMENSION.fullmatch(part):
            raise InvalidInput(f"{quoted(part)} in {quoted(text)} is not a size or a '?'.")
    return tuple(-1 if part in _UNKNOWN_DIMENSIONS else int(part) for part in parts)
