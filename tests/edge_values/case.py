"""One op applied to chosen values, and the vocabulary in which the catalogue is written."""

import inspect
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

nan, inf = float("nan"), float("inf")
f16, bf16, f32, f64 = "float16", "bfloat16", "float32", "float64"
i8, i16, i32, i64 = "int8", "int16", "int32", "int64"
u8, u16, u32, u64 = "uint8", "uint16", "uint32", "uint64"
c64, c128 = "complex64", "complex128"
FLOATS = (f32, f64, f16, bf16)
INTEGERS = (i8, i32, i64, u8)


@dataclass(frozen=True, eq=False)
class Constant:
    value: np.ndarray


@dataclass(frozen=True, eq=False)
class Variable:
    value: np.ndarray


class Case:
    """Arrays are fed at run time, Python values become constants, and a tuple is a list input."""

    def __init__(self, op, label, *inputs, **attrs):
        self.op, self.label, self.inputs, self.attrs = op, label, inputs, attrs

    def __repr__(self):
        dtypes = dict.fromkeys(str(getattr(x, "value", x).dtype) for x in self.arguments())
        attrs = [f"{key}={value}" for key, value in self.attrs.items()]
        return f"{self.op}[{' '.join(filter(None, [self.label, *dtypes, *attrs]))}]"

    def arguments(self):
        """The arrays and variables that arrive at run time, in order."""
        flat = [
            x for group in self.inputs for x in (group if isinstance(group, tuple) else [group])
        ]
        return [x for x in flat if isinstance(x, np.ndarray | Variable)]

    def build(self, arguments):
        """Adds the op to the graph being traced and returns its results."""
        remaining = iter(arguments)

        def tensor(x):
            if isinstance(x, tuple):
                return [tensor(item) for item in x]
            if isinstance(x, Variable):
                return next(remaining).handle
            if isinstance(x, np.ndarray):
                return next(remaining)
            return tf.constant(x.value if isinstance(x, Constant) else x)

        make = getattr(gen_xla_ops if self.op.startswith("Xla") else tf.raw_ops, self.op)
        names = list(inspect.signature(make).parameters)[: len(self.inputs)]
        made = make(**dict(zip(names, map(tensor, self.inputs), strict=True)), **self.attrs)
        results = [] if isinstance(made, tf.Operation) else tf.nest.flatten(made)
        return results[: _MEANINGFUL_RESULTS.get(self.op)]


# The further results of these ops are scratch space whose contents no one has specified.
_MEANINGFUL_RESULTS = {
    "FusedBatchNorm": 3,
    "FusedBatchNormV2": 3,
    "FusedBatchNormV3": 3,
    "FusedBatchNormGrad": 3,
    "FusedBatchNormGradV2": 3,
    "FusedBatchNormGradV3": 3,
}


def array(values, dtype=f32):
    with np.errstate(all="ignore"):
        return np.array(values).astype(tf.as_dtype(dtype).as_numpy_dtype)


def ints(values, dtype=i32):
    return array(values, dtype)


def const(values, dtype=f32):
    return Constant(array(values, dtype))


def noise(*shape, dtype=f32, seed=0):
    """Ordinary values: multiples of 1/8 in [-2, 2], which every float type holds exactly."""
    random = np.random.default_rng([seed, *shape])
    values = random.integers(-16, 17, shape)
    if dtype in (c64, c128):
        return array((values + 1j * random.integers(-16, 17, shape)) / 8, dtype)
    return array(
        values / 8 if dtype in FLOATS else values > 0 if dtype == "bool" else values, dtype
    )


def spiked(values, *spikes):
    """A copy with the spikes spread evenly over it."""
    result = values.copy()
    for position, spike in enumerate(spikes, 1):
        result.flat[position * result.size // (len(spikes) + 1)] = spike
    return result


def edges(dtype):
    """The values of a type at which kernels are most likely to part ways."""
    if dtype == "bool":
        return array([False, True], dtype)
    if dtype in (c64, c128):
        parts = [0, 0.5, -1, 2.5, -3]
        return array([complex(a, b) for a in parts for b in parts], dtype)
    if dtype in FLOATS:
        large, tiny = {f16: (6e4, 1e-4), f64: (1e300, 1e-300)}.get(dtype, (1e38, 1e-30))
        sizes = [0.0, tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 6, 20, 100, 1000, large, inf]
        return array([nan, *sizes, *(-size for size in sizes), nan], dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 8, 31, 32, 64, 100, limits.max - 1, limits.max]
    if limits.min:
        values += [-1, -2, -3, -7, -100, limits.min + 1, limits.min]
    return np.array(values, dtype)


def pairs(left, right):
    """Every value of one array beside every value of the other."""
    return np.repeat(left, len(right)), np.tile(right, len(left))


def rows(dtype):
    """Rows with ties, and for floats with NaN and infinities in every position."""
    if dtype not in FLOATS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([[1, 3, 3, 1], [high, high, 1, 2], [low, 0, low, 5], [0] * 4], dtype)
    return array(
        [
            [1, 3, 3, 1],
            [nan, 1, 2, 0],
            [1, nan, 2, 0],
            [1, 2, 0, nan],
            [1, nan, nan, 5],
            [nan] * 4,
            [-inf] * 4,
            [inf] * 4,
            [1, inf, 2, inf],
            [-inf, 1, -inf, 2],
            [inf, -inf, 0, 1],
            [-inf, nan, inf, 1],
            [-0.0, 0.0, -0.0, 0.0],
            [1000, -1000, 0, 8],
        ],
        dtype,
    )


def without_nan(values):
    return values[~np.isnan(values.astype(f64)).reshape(len(values), -1).any(axis=1)]


def finite(values):
    return values[np.isfinite(values.astype(f64)).reshape(len(values), -1).all(axis=1)]
