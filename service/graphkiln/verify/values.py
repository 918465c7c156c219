"""The values that feeds and variables get: the user's, or seeded ones."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln.specs import Spec, compatible
from graphkiln.verify.reference_runtime.runner import Array, numpy_dtype

UNKNOWN_SIZE = 3
PLAIN_DTYPES = dtypes.NUMERIC | {dtypes.STRING}
"""The types whose values can be made up, fetched and compared."""

_LAST_BIT = {
    dtypes.BFLOAT16: 2**-7,
    dtypes.FLOAT16: 2**-10,
    dtypes.FLOAT32: 2**-23,
    dtypes.COMPLEX64: 2**-23,
    dtypes.FLOAT64: 2**-52,
    dtypes.COMPLEX128: 2**-52,
}


@dataclass(frozen=True)
class Ranges:
    floats: tuple[float, float]
    integers: tuple[int, int]
    """Both ends are included."""
    strings: tuple[bytes, ...]


RANGES = (
    Ranges((-1, 1), (0, 7), (b"clay", b"Glaze and fire", b" wheel", b"")),
    Ranges((-1, 1), (0, 1), (b"0", b"1")),
    # An empty string is a valid serialized proto, such as a tf.Example with no features.
    Ranges((0.1, 0.9), (1, 1), (b"",)),
)
"""From those that test the most to those that the most graphs accept as indices, rates or sizes."""


@dataclass(frozen=True)
class Values:
    """A value depends on its name and its step alone, so both graphs get the same one."""

    ranges: Ranges
    given: Mapping[str, Array] = field(default_factory=dict)
    nudge: int = 0
    """If not zero, it seeds a change in the last bit of each float."""

    def make(self, name: str, spec: Spec, step: int = 0) -> Array:
        seed = (zlib.crc32(name.encode()), step)
        value = self.given.get(name)
        if value is None:
            value = self._draw(spec, np.random.default_rng(seed))
        if self.nudge and spec.dtype in _LAST_BIT:
            signs = np.random.default_rng((*seed, self.nudge)).choice([-1, 1], value.shape)
            value = np.asarray(value * (1 + signs * _LAST_BIT[spec.dtype]), value.dtype)
        return value

    def _draw(self, spec: Spec, rng: np.random.Generator) -> Array:
        shape = tuple(UNKNOWN_SIZE if size < 0 else size for size in spec.shape or ())
        value: Array
        if spec.dtype == dtypes.STRING:
            value = rng.choice(np.array(self.ranges.strings, object), shape or (1,)).reshape(shape)
        elif spec.dtype == dtypes.BOOL:
            value = rng.integers(0, 2, shape)
        elif spec.dtype in dtypes.INTEGERS:
            value = rng.integers(*self.ranges.integers, shape, endpoint=True)
        else:
            value = rng.uniform(*self.ranges.floats, shape)
            if spec.dtype in dtypes.COMPLEX:
                value = value + 1j * rng.uniform(*self.ranges.floats, shape)
            if spec.is_variable:
                # Weights shrink with their fan-in, or a deep network saturates and hides faults.
                fan_in = max(1, math.prod(shape[:-1]))
                value = value / (math.sqrt(fan_in) if self.ranges.floats[0] < 0 else fan_in)
        return np.asarray(value, numpy_dtype(spec.dtype))


def bind_arrays(arrays: Mapping[str, Array], specs: Mapping[str, Spec]) -> dict[str, Array]:
    """Gives each of the user's arrays the name and the dtype of its feed or variable."""
    bound = {}
    for key, array in arrays.items():
        name = next((each for each in (key, f"{key}:0") if each in specs), None)
        if name is None:
            raise InvalidInput(
                f"The input {quoted(key)} is not a feed, an argument or a variable that the graph "
                "reads." + suggestion(key, specs)
            )
        value = _converted(array, specs[name].dtype)
        if value is None or not compatible(array.shape, specs[name].shape):
            raise InvalidInput(
                f"The input {quoted(key)} is {array.dtype.name}{list(array.shape)}, which does not "
                f"fit {specs[name]}."
            )
        bound[name] = value
    return bound


def _converted(array: Array, dtype: int) -> Array | None:
    """None if the conversion would do more than round."""
    if dtype == dtypes.STRING:
        if array.dtype.kind == "U":
            return np.array(np.char.encode(array, "utf-8").tolist(), object)
        return array.astype(object) if array.dtype.kind == "S" else None
    if array.dtype.kind not in ("biufc" if dtype in dtypes.COMPLEX else "biuf"):
        return None
    with np.errstate(all="ignore"):
        value = array.astype(numpy_dtype(dtype))
    return value if dtype in _LAST_BIT or np.array_equal(value, array) else None
