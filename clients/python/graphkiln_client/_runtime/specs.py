"""Tensors' dtypes and shapes as the service's text, such as `resource:float32[8,?]`."""

from typing import Any

import tensorflow as tf

Shape = tuple[int | None, ...] | None
VARIABLE = "resource:"


def spec(dtype: Any, shape: Shape) -> str:
    return f"{dtype.name}{dimensions(shape)}"


def dimensions(shape: Shape) -> str:
    if shape is None:
        return ""
    return f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def is_static(text: str) -> bool:
    return "[" in text and "?" not in text


def parse(text: str) -> tuple[Any, tuple[int, ...]]:
    """The dtype and shape of a static spec; for a variable, those of its value."""
    dtype, _, sizes = text.removeprefix(VARIABLE).rstrip("]").partition("[")
    return tf.as_dtype(dtype), tuple(int(size) for size in sizes.split(",") if size)
