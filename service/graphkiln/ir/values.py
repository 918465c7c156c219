"""Small constant tensors, as hashable values."""

import math
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
from numpy.typing import NDArray

from graphkiln import dtypes
from graphkiln.ir.protos import Message

MAX_ELEMENTS = 1024
"""Larger constants are never decoded or computed, whatever size they declare."""

_MAX_RANK = 32
"""NumPy has a limit of its own."""
_FIELDS = {
    dtypes.FLOAT32: "float_val",
    dtypes.FLOAT64: "double_val",
    dtypes.INT64: "int64_val",
    dtypes.UINT32: "uint32_val",
    dtypes.UINT64: "uint64_val",
    dtypes.BOOL: "bool_val",
    dtypes.FLOAT16: "half_val",
    dtypes.BFLOAT16: "half_val",
    dtypes.COMPLEX64: "scomplex_val",
    dtypes.COMPLEX128: "dcomplex_val",
}


class Value(NamedTuple):
    dtype: int
    shape: tuple[int, ...]
    content: bytes

    @staticmethod
    def of(data: Any, dtype: int) -> "Value":
        array = np.asarray(data, dtypes.NAMES[dtype])
        return Value(dtype, array.shape, array.tobytes())

    @property
    def array(self) -> NDArray[Any]:
        return np.frombuffer(self.content, dtypes.NAMES[self.dtype]).reshape(self.shape)


def is_small(shape: tuple[int, ...]) -> bool:
    # An empty tensor's other sizes count, since kernels loop over them.
    return len(shape) <= _MAX_RANK and math.prod(filter(None, shape)) <= MAX_ELEMENTS


def from_proto(tensor: Message) -> Value | None:
    """Decodes a TensorProto, unless it is large, not numeric or malformed."""
    shape = tuple(dimension.size for dimension in tensor.tensor_shape.dim)
    count = math.prod(shape)
    if tensor.dtype not in dtypes.NUMERIC or min(shape, default=0) < 0 or not is_small(shape):
        return None
    element = np.dtype(dtypes.NAMES[tensor.dtype])
    if content := tensor.tensor_content:
        whole = len(content) == count * element.itemsize
        return Value(tensor.dtype, shape, content) if whole else None
    listed = _listed_elements(tensor, element)[:count]
    # A short list repeats its last element; an empty one means zeros.
    array = np.full(count, listed[-1] if listed.size else 0, element)
    array[: listed.size] = listed
    return Value(tensor.dtype, shape, array.tobytes())


def _listed_elements(tensor: Message, element: np.dtype[Any]) -> NDArray[Any]:
    field = _FIELDS.get(tensor.dtype, "int_val")
    numbers = list(getattr(tensor, field))
    if field == "half_val":
        return np.array(numbers, np.int64).astype(np.uint16).view(element)
    if tensor.dtype in dtypes.COMPLEX:
        return np.array(numbers[: len(numbers) // 2 * 2]).view(np.complex128).astype(element)
    return np.array(numbers, np.int64 if field == "int_val" else element).astype(element)
