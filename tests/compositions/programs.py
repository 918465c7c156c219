"""Seeded programs of a few ops each, in chains and diamonds, with edge values for inputs."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tests.edge_values.case import array, edges

m = tf.math
FLOATS = ("float32",) * 6 + ("float64", "float16", "bfloat16")
INTEGERS = ("int8", "int16", "int32", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
COMPLEX = ("complex64", "complex128")
_CONSTANTS = (0, 1, 1, 2, 3, -1, 0.5, 0.07, 100, 1e4)


def _across(reduce):
    """Along one axis, and broadcast back, so that every step keeps the shape."""

    def step(a, b, c, axis):
        reduced = reduce(a, axis, keepdims=True)
        if reduce in (tf.reduce_max, tf.reduce_min):
            # The optimizer forgets the shape of a maximum that it moves, and drops a broadcast.
            return tf.tile(reduced, np.array(a.shape, int) // np.array(reduced.shape, int))
        return tf.broadcast_to(reduced, a.shape)

    return step


def _shifted(a, b, c, axis):
    whole, length = [slice(None)] * (axis or 0), a.shape[axis]
    begin, end = [0] * axis + [1], [*a.shape[:axis], length]
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=a, begin=begin, end=end, strides=[1] * (axis + 1), value=a[(*whole, slice(-1))]
    )


def _mixed(a, b, c, axis):
    rows = tf.reshape(a, [-1, a.shape[-1]])
    square = tf.gather(tf.reshape(b, rows.shape), np.arange(a.shape[-1]) % rows.shape[0])
    return tf.reshape(rows @ square, a.shape)


def _through(dtype):
    return lambda a, b, c, axis: tf.cast(tf.cast(a, dtype), a.dtype)


def _unary(*functions):
    return {each.__name__: lambda a, b, c, axis, f=each: f(a) for each in functions}


def _binary(*functions):
    return {each.__name__: lambda a, b, c, axis, f=each: f(a, b) for each in functions}


def _flag(value, like):
    return tf.cast(value, like.dtype)


# Each takes two tensors, a scalar constant and an axis.
ANY_TYPE = {
    **_binary(m.add, m.subtract, m.multiply),
    "a*a": lambda a, b, c, axis: a * a,
    "a+c": lambda a, b, c, axis: a + c,
    "c-a": lambda a, b, c, axis: c - a,
    "a*c": lambda a, b, c, axis: a * c,
    "a*b-b*a": lambda a, b, c, axis: a * b - b * a,
    "a*(a!=b)": lambda a, b, c, axis: a * _flag(a != b, a),
    "reshaped": lambda a, b, c, axis: tf.reshape(tf.reshape(a, [-1])[::-1], a.shape),
    "transposed": lambda a, b, c, axis: tf.reshape(tf.transpose(a), a.shape),
    "sum": _across(tf.reduce_sum),
    "sum(a*b)": lambda a, b, c, axis: _across(tf.reduce_sum)(a * b, b, c, axis),
    "shifted": _shifted,
    "rolled": lambda a, b, c, axis: tf.roll(a, 1, axis),
    "joined": lambda a, b, c, axis: tf.split(tf.concat([a, b], axis), 2, axis)[1],
}
ORDERED = {
    **_binary(m.maximum, m.minimum),
    **_unary(m.abs),
    "a*(b>c)": lambda a, b, c, axis: a * _flag(b > c, a),
    "a>=0": lambda a, b, c, axis: _flag(a >= 0, a),
    "where(a<0)": lambda a, b, c, axis: tf.where(a < 0, b, a),
    "where(a>b)": lambda a, b, c, axis: tf.where(a > b, a, c),
    "max": _across(tf.reduce_max),
    "min": _across(tf.reduce_min),
    "cumsum": lambda a, b, c, axis: tf.cumsum(a, axis),
}
INTEGRAL = {
    **_binary(tf.bitwise.bitwise_xor, tf.bitwise.right_shift),
    **_unary(tf.bitwise.invert),
    "a//7": lambda a, b, c, axis: a // 7,
    "a%4": lambda a, b, c, axis: a % 4,
    "as int8": _through(tf.int8),
    "as int64": _through(tf.int64),
}
INEXACT = {
    **_unary(m.exp, m.log, m.sqrt, m.square, m.negative, m.tanh),
    **_binary(m.divide),
    "c/a": lambda a, b, c, axis: c / a,
    "a/c": lambda a, b, c, axis: a / c,
    "mean": _across(tf.reduce_mean),
    "matmul": _mixed,
}
REAL = {
    **_unary(m.rsqrt, m.reciprocal, m.sigmoid, m.softplus, m.log1p, m.sign, m.floor),
    **_unary(tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.leaky_relu),
    **_binary(m.pow, m.squared_difference, m.divide_no_nan, m.multiply_no_nan),
    "a**2": lambda a, b, c, axis: a**2,
    "a/max(b)": lambda a, b, c, axis: a / tf.reduce_max(b, axis, keepdims=True),
    "a-max(a)": lambda a, b, c, axis: a - tf.reduce_max(a, axis, keepdims=True),
    "is_nan": lambda a, b, c, axis: _flag(m.is_nan(a), a),
    "as float16": _through(tf.float16),
    "as bfloat16": _through(tf.bfloat16),
    "as float32": _through(tf.float32),
}
STABLE = {
    "log(1+a)": lambda a, b, c, axis: m.log(1 + a),
    "exp(a)-1": lambda a, b, c, axis: m.exp(a) - 1,
    "a**0.5": lambda a, b, c, axis: a**0.5,
    "max(log(a))": lambda a, b, c, axis: _across(tf.reduce_max)(m.log(a), b, c, axis),
    "not a<b": lambda a, b, c, axis: _flag(~(a < b), a),
}
"""Those that TensorFlow's optimizer writes in another form."""
AS_OPTIMIZED = {
    "log(1+a)": lambda a, b, c, axis: m.log1p(a),
    "exp(a)-1": lambda a, b, c, axis: m.expm1(a),
    "a**0.5": lambda a, b, c, axis: m.sqrt(a),
    "max(log(a))": lambda a, b, c, axis: m.log(_across(tf.reduce_max)(a, b, c, axis)),
    "not a<b": lambda a, b, c, axis: _flag(a >= b, a),
}
STEPS = {**ANY_TYPE, **ORDERED, **INTEGRAL, **INEXACT, **REAL, **STABLE}
_NEED_AN_AXIS = ("shifted", "rolled", "joined", "cumsum", "matmul")


@dataclass(frozen=True)
class Step:
    name: str
    operands: tuple[int, int]
    """Positions among the inputs and then the earlier steps."""
    constant: float
    axis: int | None


@dataclass(frozen=True)
class Program:
    seed: int
    dtype: str
    shape: tuple[int, ...]
    steps: tuple[Step, ...]
    has_gradient: bool

    def __str__(self):
        steps = "; ".join(
            f"{e.name} of {e.operands}, c={e.constant}, axis={e.axis}" for e in self.steps
        )
        return f"{self.seed} {self.dtype}{list(self.shape)}: {steps}" + self.has_gradient * "; grad"

    def inputs(self):
        """Two tensors, in which anything from none to all of the elements are edge values."""
        random = np.random.default_rng([self.seed, 1])
        share, special = random.choice([0, 0.02, 0.3, 1]), edges(self.dtype)

        def tensor():
            usual = random.standard_normal(self.shape) * 3
            if self.dtype in COMPLEX:
                usual = usual + 1j * random.standard_normal(self.shape)
            usual = array(abs(usual) if self.dtype[0] == "u" else usual, self.dtype)
            chosen = special[random.integers(len(special), size=self.shape)]
            return np.where(random.random(self.shape) < share, chosen, usual)

        return [tensor(), tensor()]

    def __call__(self, first, second, steps=STEPS):
        values = [first, second]
        with tf.GradientTape() as tape:
            tape.watch(values if self.has_gradient else [])
            for step in self.steps:
                constant = tf.constant(array(step.constant, self.dtype))
                operands = (values[each] for each in step.operands)
                values.append(steps[step.name](*operands, constant, step.axis))
        gradients = tape.gradient(values[-1], [first, second]) if self.has_gradient else []
        # XLA fuses a result with a change of its shape, which has its own faults.
        result = values[-1][None] if self.seed % 2 else values[-1]
        return [result, *(tf.convert_to_tensor(e) for e in gradients if e is not None)]


def program(seed):
    random = np.random.default_rng(seed)
    kind = (FLOATS, INTEGERS, COMPLEX, ("bool",))[random.choice(4, p=[0.8, 0.14, 0.05, 0.01])]
    dtype, shape = str(random.choice(kind)), _shape(random)
    names = _names(dtype, shape)
    steps = []
    for count in range(2, 2 + random.integers(2, 7)):
        # The first operand makes a chain, and the second closes diamonds.
        operands = (count - 1, int(random.integers(count)))
        constants = [each for each in _CONSTANTS if dtype not in INTEGERS or each in range(101)]
        steps.append(
            Step(
                str(random.choice(names)),
                operands if random.random() < 0.7 else operands[::-1],
                float(random.choice(constants)),
                int(random.integers(len(shape))) if shape else None,
            )
        )
    return Program(seed, dtype, shape, tuple(steps), dtype in FLOATS and random.random() < 0.35)


def _shape(random):
    shape = random.choice([1, 2, 2, 3, 5, 8], random.integers(8))
    if shape.size and random.random() < 0.2:
        shape[random.integers(shape.size)] = random.choice([33, 70, 1100, 5000, 40_000])
    while math.prod(shape) > 130_000:
        shape[np.argsort(shape)[-2 if sorted(shape)[-2] > 1 else -1]] = 1
    return tuple(map(int, shape))


def _names(dtype, shape):
    if dtype == "bool":
        names = ["reshaped", "transposed", "shifted", "joined"]
    elif dtype in INTEGERS:
        names = [*ANY_TYPE, *ORDERED, *INTEGRAL]
    elif dtype in COMPLEX:
        names = [*ANY_TYPE, *INEXACT]
    else:
        names = [*ANY_TYPE, *ORDERED, *INEXACT, *INEXACT, *REAL, *STABLE]
    unfit = _NEED_AN_AXIS if not shape else ("matmul",) if shape[-1] > 100 else ()
    return [each for each in names if each not in unfit]
