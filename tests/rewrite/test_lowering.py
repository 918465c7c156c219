"""Cluster keys, manifests, specialization, and what happens when XLA refuses."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.errors import InvalidInput
from graphkiln.lowering import specialize
from graphkiln.rewrite import rewrite
from graphkiln_client.v1.report_pb2 import ConstantValue
from tests.support.functions import Rewritten, function_request
from tests.support.graphs import graph_of, members, reasons, rewritten, v1

X = np.float32([[0.5, -1], [2, 0.25]])


def keys(result):
    return [cluster.binding.key for cluster in result.report.clusters]


def two_parts(scope="", weights=X, second=tf.sin, rows=2, scale=2.0):
    def build():
        with tf.name_scope(scope):
            first = tf.matmul(v1.placeholder(tf.float32, [rows, 2]), weights) * scale
            second(tf.strings.to_number(tf.strings.as_string(first)))

    return keys(rewritten(graph_of(build)))


def test_a_key_ignores_names_and_weights_but_nothing_that_changes_a_result():
    first, second = two_parts()
    assert two_parts(scope="renamed", weights=3 * X) == [first, second]
    assert [a == b for a, b in zip(two_parts(second=tf.cos), (first, second), strict=True)] == [
        True,
        False,
    ]
    assert two_parts(scale=3.0)[0] != first
    assert two_parts(rows=3)[0] != first


def test_a_retraced_loop_keeps_its_key():
    def traced():
        def function(x):
            return tf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, v @ v), (0, x))[1]

        concrete = tf.function(function).get_concrete_function(X)
        return keys(rewrite(*function_request(concrete, [tf.constant(X)])))

    assert traced() == traced() != [""]


def test_the_manifest_says_which_variables_come_back():
    kept, changed = tf.Variable(X), tf.Variable(X[0])

    def step(x):
        y = x @ kept
        changed.assign_add(y[0])
        return y

    run = Rewritten(step, rewrite)
    run(tf.constant(X))
    binding = run.results[0].report.clusters[0].binding
    assert [(each.kind, each.index, each.spec) for each in binding.parameters] == [
        ("argument", 0, "float32[2,2]"),
        ("variable", 1, "float32[2,2]"),
        ("variable", 2, "float32[2]"),
    ]
    assert [(each.kind, each.index) for each in binding.outputs] == [("result", 0), ("variable", 2)]


def test_specializing_gives_what_a_static_request_gives():
    graph = graph_of(lambda: tf.matmul(v1.placeholder(tf.float32, [None, 2], "x"), X))
    (program,) = rewritten(graph).programs
    (static,) = rewritten(graph, feeds=("x=float32[7,2]",)).programs
    assert program.lowered is None
    assert specialize(program.function, ["float32[7,2]", "float32[2,2]"], []) == static.lowered
    with pytest.raises(InvalidInput, match="Argument 0 needs a numeric, static spec"):
        specialize(program.function, ["float32[?,2]", "float32[2,2]"], [])


def test_a_constant_argument_is_baked_in():
    def build():
        tf.reshape(tf.sin(v1.placeholder(tf.float32, [6])), v1.placeholder(tf.int32, [2]))

    (program,) = rewritten(graph_of(build)).programs
    specs = ["int32[2]", "float32[6]"]
    shape = ConstantValue(spec="int32[2]", content=np.int32([3, 2]).tobytes())
    binding = specialize(program.function, specs, [shape]).binding
    assert [each.index for each in binding.parameters] == [1]
    assert [each.spec for each in binding.outputs] == ["float32[3,2]"]
    with pytest.raises(InvalidInput, match="needs a value"):
        specialize(program.function, specs, [])


def test_an_op_that_xla_refuses_goes_to_the_host_alone():
    def build():
        images = tf.sin(v1.placeholder(tf.float32, [1, 4, 4, 1], "x"), name="before")
        resized = tf.raw_ops.ResizeNearestNeighbor(
            images=images, size=[8, 8], align_corners=True, half_pixel_centers=True, name="bad"
        )
        tf.cos(resized, name="after")

    result = rewritten(graph_of(build), semantics="xla")
    assert reasons(result) == {"bad": "lowering_failed"}
    assert members(result) == [{"before"}, {"after"}]


def test_a_host_op_has_the_line_that_made_it_and_the_calls_that_lead_there():
    @tf.function
    def inner(x):
        return tf.strings.as_string(x)

    concrete = tf.function(lambda x: inner(x @ x)).get_concrete_function(X)
    (host_op,) = rewrite(*function_request(concrete, [tf.constant(X)])).report.host_ops
    assert [call.function for call in host_op.calls] == [
        inner.get_concrete_function(X).name.decode()
    ]
    line = inner.python_function.__code__.co_firstlineno + 2
    assert (__file__, line) in [(frame.file, frame.line) for frame in host_op.stack]


SCRIPT = """
import hashlib, sys
from graphkiln.options import Options
from graphkiln.rewrite import rewrite
result = rewrite(sys.stdin.buffer.read(), Options(policy="all"))
parts = [result.graph, result.report.SerializeToString()]
parts += [each.function + each.lowered.stablehlo for each in result.programs]
print(hashlib.sha256(b"".join(parts)).hexdigest())
"""


def test_the_same_request_gives_the_same_bytes_in_any_process():
    def build():
        weights = v1.get_variable("w", initializer=X, use_resource=True)
        x = tf.gather(weights, v1.placeholder(tf.int32, [2]))
        y = tf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, v @ weights), (0, x))[1]
        loss = tf.reduce_sum(tf.cond(y[0, 0] > 0, lambda: tf.nn.relu(y), lambda: -y))
        v1.train.AdamOptimizer().minimize(loss)
        tf.print(loss)

    data = graph_of(build).SerializeToString()
    digests = {
        subprocess.run(
            [sys.executable, "-c", SCRIPT],
            input=data,
            env=os.environ | {"PYTHONHASHSEED": seed},
            capture_output=True,
            check=True,
        ).stdout
        for seed in "12"
    }
    assert len(digests) == 1
