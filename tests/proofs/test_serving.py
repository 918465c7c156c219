"""A worker tests each executable before it is served, on XLA's real miscompiles."""

import numpy as np
import pytest
import tensorflow as tf

import graphkiln_client as kiln
from graphkiln.service.messages import options_message
from graphkiln_client._runtime import devices
from graphkiln_client.v1 import kiln_pb2
from tests.support import shared
from tests.support.functions import function_request, load_function

UNMENDED = ("expand", "forward-handles", "fold", "guards", "cluster:fences=false", "launch")
PROOFS, COMPILES = "graphkiln_proofs_total", "graphkiln_xla_compiles_total"


@pytest.fixture
def client(server):
    with kiln.Client(server.grpc, cache=False) as client:
        yield client


def compiled(client, function, *args, executables="jaxlib", **options):
    concrete = tf.function(function, autograph=False).get_concrete_function(*args)
    data, options = function_request(
        concrete, args, policy="all", executables=executables, **options
    )
    job = devices.ONLY_CPU.job() if executables == "tensorflow" else None
    return client.compile(data, options_message(options), job=job)


def proofs(compilation):
    return [(e.outcome, e.detail) for each in compilation.report.clusters for e in each.proofs]


@pytest.mark.skipif(not shared.SHARED.is_dir(), reason="../shared is not beside the checkout")
@pytest.mark.parametrize(
    ("name", "executables", "fault"),
    [
        ("squared_norms_by_column", "jaxlib", "differed"),
        ("shifted_history_buffer", "jaxlib", "differed"),
        ("shifted_history_buffer", "tensorflow", "differed"),
        ("rank_seven_weighted_sum", "jaxlib", "crashed"),
    ],
)
def test_a_miscompile_is_caught_and_compiled_again(server, client, name, executables, fault):
    function, (args,), _ = shared.numerics().CASES[name]()
    caught = server.metric(PROOFS, outcome="recompiled")
    result = compiled(client, function, *args, executables=executables, passes=UNMENDED)
    ((outcome, detail),) = proofs(result)
    assert (outcome, fault in detail) == ("recompiled", True)
    assert server.metric(PROOFS, outcome="recompiled") == caught + 1


def residue(x, y):
    """It is zero unless a product is contracted into the difference, which no flag prevents."""
    products = tf.reshape(x * y, [-1, 8])
    return tf.reduce_max(products - tf.reduce_max(products, 1, keepdims=True), 1) * 1e9


@pytest.mark.parametrize("executables", ["jaxlib", "tensorflow"])
def test_a_cluster_that_stays_wrong_is_left_on_the_host_once_for_all(server, client, executables):
    x = tf.constant(np.linspace(0.1, 0.9, 48, dtype=np.float32))
    concrete = tf.function(residue).get_concrete_function(x, x + 1)
    data, options = function_request(
        concrete, (x, x), policy="all", executables=executables, passes=UNMENDED
    )
    request = data, options_message(options)
    result = client.compile(*request, job=devices.ONLY_CPU.job())
    assert (list(result.report.clusters), list(result.failures)) == ([], [])
    assert {each.code for each in result.report.host_ops} == {"miscompiled"}
    assert "result 0 differed" in result.report.host_ops[0].reason
    (value,) = load_function(client.blob(result.graph_digest), options.function)([x, x + 1])
    assert not value.numpy().any()

    compiles = server.metric(COMPILES)
    again = client.compile(*request, job=devices.ONLY_CPU.job())
    assert (again.cached, again.report) == (True, result.report)
    assert server.metric(COMPILES) == compiles
    assert server.rest.get(f"/v1/compilations/{result.id}").json()["state"] == "succeeded"


def test_a_shape_that_stays_wrong_is_a_failure_that_is_remembered(server, client):
    open_shape = tf.TensorSpec([None])
    concrete = tf.function(residue).get_concrete_function(open_shape, open_shape)
    data, options = function_request(concrete, (), policy="all", passes=UNMENDED)
    (function,) = client.compile(data, options_message(options)).artifacts
    request = kiln_pb2.SpecializeRequest(function_digest=function.digest, specs=["float32[48]"] * 2)
    first = client.specialize(request)
    compiles = server.metric(COMPILES)
    for answer in (first, client.specialize(request)):
        assert [each.kind for each in answer.artifacts] == ["stablehlo"]
        assert [each.error.code for each in answer.failures] == ["FAILED_PRECONDITION"]
    assert server.metric(COMPILES) == compiles


def test_with_its_fences_the_same_program_is_proven(client):
    x = tf.ones(64)
    assert proofs(compiled(client, residue, x, x + 1)) == [("proven", "")]


def endless(x):
    return tf.while_loop(lambda v: tf.reduce_sum(v) != 12345.0, lambda v: [tf.tanh(v)], [x])


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda x: x + tf.random.uniform([4]), {"semantics": "xla"}, "draws other numbers"),
        (
            lambda x: tf.math.top_k(tf.tile(x, [9]) * tf.range(36.0), 9, sorted=False),
            {"semantics": "xla"},
            "XLA's semantics for TopKV2",
        ),
        (tf.tanh, {"targets": ("cuda:sm_90",)}, "without a GPU"),
        (endless, {}, "took too long"),
    ],
    ids=["random", "allowed to differ", "no device", "endless"],
)
def test_what_cannot_be_tested_is_served_and_says_why(client, function, options, cause):
    result = compiled(client, function, tf.ones(4), **options)
    ((outcome, detail),) = proofs(result)
    assert (outcome, cause in detail) == ("untested", True), detail
    assert "executable" in {each.kind for each in result.artifacts}
