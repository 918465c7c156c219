"""Two or three ops that XLA would join, or that TensorFlow's optimizer rewrites."""

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.rewrite import rewrite
from tests.compositions.executables import load_with_executables
from tests.support.functions import assert_close, assert_same_steps, function_request, load_function

m, nan, inf = tf.math, float("nan"), float("inf")
ROWS = np.arange(32.0).reshape(8, 4)


def shifted(rows):
    return tf.raw_ops.TensorStridedSliceUpdate(
        input=rows, begin=[1], end=[8], strides=[1], value=rows[:-1]
    )


def rewritten_row(rows):
    items = tf.TensorArray(tf.float32, 8, element_shape=[4]).unstack(rows)
    return items.write(1, items.read(1)[::-1]).stack()


def once_round_a_loop(x):
    return tf.while_loop(lambda i, v: i < 1, lambda i, v: (i + 1, m.log(v)), (0, m.exp(x)))[1]


# A function, its arguments, and what plain TensorFlow gives, where that is short.
PAIRS = {
    "mask": (lambda x: x * tf.cast(x > 0, x.dtype), [[nan, -inf, 2]], [nan, nan, 2]),
    "moved mask": (
        lambda x: x * tf.transpose(tf.cast(tf.transpose(x) > 0, x.dtype)),
        [[[nan, 2]]],
        [[nan, 2]],
    ),
    "log of exp": (lambda x: m.log(m.exp(x)), [[95, -120]], [inf, -inf]),
    "log of exp times 1": (lambda x: m.log(m.exp(x) * 1), [[95]], [inf]),
    "log of exp in a loop": (once_round_a_loop, [[95]], [inf]),
    "exp times exp": (lambda x: m.exp(x) * m.exp(-x), [[120]], [nan]),
    "exp over exp": (lambda x, y: m.exp(x) / m.exp(y), [[95], [96]], [nan]),
    "root of square": (lambda x: m.sqrt(x * x), [[3e25]], [inf]),
    "log of power": (lambda x, y: m.log(x**y), [[-2], [3]], [nan]),
    "quotient of quotient": (lambda x, y: x / y / y, [[1e30], [1e25]], [1e-20]),
    "huge scalar divisor": (lambda x, y: x / y, [[3e38, inf], 3e38], [1, inf]),
    "square is not negative": (lambda x: x * x >= 0, [[nan, 1]], [False, True]),
    "relu is not negative": (lambda x: tf.nn.relu(x) >= 0, [[nan]], [False]),
    "difference of squares": (lambda x, y: m.sqrt(x * x - y * y), [[0.1, 0.7], [0.1, 0.7]], [0, 0]),
    "overflow before a sum": (lambda x, y: x * x - y, [[2e19], [3e38]], [inf]),
    "through float16": (lambda x: tf.cast(tf.cast(x, tf.half), x.dtype), [[1e6]], [inf]),
    "through bfloat16": (lambda x: tf.cast(tf.cast(x, tf.bfloat16), x.dtype) - x, [[257]], [-1]),
    "shared offset": (lambda x: tf.stack([(y := x + 1e8), y - 1e8]), [1], [1e8, 0]),
    "shifted rows": (lambda x: shifted(m.sin(x))[None], [ROWS], None),
    "shifted behind a reshape": (lambda x: shifted(tf.reshape(x @ x[:4, :1], [8])), [ROWS], None),
    "constant over a tiny number": (lambda x: 1e4 / x / 3, [[2e-35]], [inf]),
    "scattered row": (
        lambda x: tf.tensor_scatter_nd_update(y := m.sin(x), [[1]], y[1:2, ::-1])[None],
        [ROWS],
        None,
    ),
    "rewritten item": (lambda x: rewritten_row(m.sin(x))[None], [ROWS], None),
    "log of softmax": (lambda x: m.log(tf.nn.softmax(x)), [[0, 200]], [-200, 0]),
    "log of a shared softmax": (
        lambda x: m.log(y := tf.nn.softmax(x)) + y,
        [[0, 200]],
        [-inf, 1],
    ),
    "log1p": (lambda x: m.log(1 + x) * 1e10, [[1e-10]], [1]),
    "expm1": (lambda x: (m.exp(x) - 1) * 1e10, [[1e-10]], [1]),
    "power of a half": (lambda x: x**0.5, [[-inf]], [nan]),
    "negated comparison": (lambda x, y: ~(x > y), [[nan], [0]], [False]),
    "largest root": (lambda x: tf.reduce_max(m.sqrt(x)), [[-1, 4]], 2),
    "position of the least log": (lambda x: tf.argmin(m.log(x)), [[1, -1]], 1),
    "constants that cancel": (lambda x: m.sin(x + 1e8 - 1e8), [[1]], [np.sin(1)]),
    "factors that cancel": (lambda x: m.sin(x * 1e30 / 1e30) * 0, [[1e20]], [0]),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_pair_gives_tensorflows_result(name):
    function, arguments, known = PAIRS[name]
    tensors = [tf.constant(each, tf.float32) for each in arguments]
    concrete = tf.function(function, autograph=False).get_concrete_function(*tensors)
    expected = concrete(*tensors).numpy()
    if known is not None:
        np.testing.assert_allclose(expected, known, rtol=1e-5)
    result = rewrite(*function_request(concrete, tensors, policy="all"))
    assert not result.report.host_ops
    launched = load_function(result.graph, result.report.function)(tensors)
    for (actual,) in (launched, load_with_executables(result)(tensors)):
        assert_close(actual.numpy(), expected)
        assert np.array_equal(actual.numpy() == 0, expected == 0)


def test_an_integer_square_that_overflows_is_negative():
    x = tf.constant([50_000, 3])
    concrete = tf.function(lambda x: x * x >= 0).get_concrete_function(x)
    result = rewrite(*function_request(concrete, [x], policy="all"))
    assert load_with_executables(result)([x])[0].numpy().tolist() == [False, True]


@pytest.mark.parametrize("reduce", [tf.reduce_max, tf.reduce_min, tf.reduce_sum])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_narrow_integer_wraps_around_before_it_is_reduced(reduce, dtype):
    values = tf.constant(np.arange(7200).reshape(60, 6, 20).astype(dtype))

    def build():
        return lambda x: reduce(x * x - x, 1), [(values,)], []

    assert_same_steps(build, rewrite, policy="all")


def test_xlas_own_semantics_get_no_fences():
    x = tf.constant([95.0])
    concrete = tf.function(lambda x: m.log(m.exp(x))).get_concrete_function(x)
    result = rewrite(*function_request(concrete, [x], policy="all", semantics="xla"))
    assert b"Select" not in result.graph
