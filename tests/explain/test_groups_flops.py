"""The estimate of flops, against TensorFlow's profiler and against XLA's own count."""

import json

import pytest
import tensorflow as tf

from graphkiln.compiler.builds import Build
from graphkiln.compiler.xla import compile_ahead
from graphkiln.rewrite import rewrite
from tests.explain.test_groups import W, X, layers, report_of
from tests.support.functions import function_request

IMAGE = (2, 12, 12, 8)


def with_gradients(function):
    def step(*args):
        with tf.GradientTape() as tape:
            tape.watch(args)
            result = function(*args)
        return result, tape.gradient(result, args, output_gradients=result)

    return step


def estimate(function, *shapes):
    report = report_of(function, *map(tf.TensorSpec, shapes))
    assert report.unsized_op_count == 0
    return report.compiled_flops + report.host_flops


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (with_gradients(lambda a, b: tf.matmul(a, b, True, True)), [(5, 7), (3, 5)]),
        (with_gradients(lambda a, b: tf.nn.conv2d(a, b, 2, "SAME")), [IMAGE, (3, 3, 8, 4)]),
        (lambda a, b: tf.nn.depthwise_conv2d(a, b, [1] * 4, "SAME"), [IMAGE, (3, 3, 8, 1)]),
        (lambda a: tf.nn.max_pool2d(a, 3, 2, "VALID"), [IMAGE]),
        (lambda a, b: tf.nn.softmax(tf.add_n([a * b, a, a])), [(4, 9), (9,)]),
    ],
    ids=["matmul", "conv", "depthwise", "pool", "elementwise"],
)
def test_it_equals_the_profilers_count(function, shapes):
    graph = tf.function(function).get_concrete_function(*map(tf.TensorSpec, shapes)).graph
    profiler = tf.compat.v1.profiler
    options = profiler.ProfileOptionBuilder.float_operation() | {"output": "none"}
    assert estimate(function, *shapes) == profiler.profile(graph, options=options).total_float_ops


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: tf.einsum("...qd,...kd->...qk", a, b), [(2, 3, 8, 32), (2, 3, 16, 32)]),
        (lambda a, b: tf.einsum("btd,dhe->bthe", a, b), [(2, 8, 32), (32, 4, 8)]),
        (lambda a, b: tf.reduce_mean(tf.nn.relu(a @ b) ** 2), [(4, 32, 64), (4, 64, 48)]),
        (lambda a, b: tf.nn.depthwise_conv2d(a, b, [1] * 4, "VALID"), [IMAGE, (3, 3, 8, 2)]),
    ],
    ids=["attention", "projection", "batched", "depthwise"],
)
def test_it_is_close_to_xlas_count(function, shapes):
    step = with_gradients(function)
    args = tuple(map(tf.TensorSpec, shapes))
    result = rewrite(*function_request(tf.function(step).get_concrete_function(*args), args))
    (program,) = result.programs
    compiled = compile_ahead(program.lowered.stablehlo, Build("cpu", extras=("costs",)))
    counted = json.loads(compiled.extras["costs"])["flops"]
    assert result.report.compiled_flops == pytest.approx(counted, rel=0.05)


def test_a_loop_counts_by_its_proven_bound_and_otherwise_once():
    def repeated(x, count):
        for _ in tf.range(count):
            for _ in tf.range(2):
                x = layers(x)
        return x

    once = estimate(layers, X.shape)
    known, unknown = (report_of(repeated, X, each) for each in (7, tf.TensorSpec((), tf.int32)))
    assert (known.compiled_flops, known.unsized_op_count) == (14 * once, 0)
    assert (unknown.compiled_flops, unknown.unsized_op_count) == (2 * once, 1)


def test_an_unknown_size_counts_as_one():
    report = report_of(lambda x: x @ W, tf.TensorSpec((None, 16)))
    assert (report.compiled_flops, report.unsized_op_count) == (2 * 16 * 16, 1)
