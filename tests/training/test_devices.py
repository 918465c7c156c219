"""A job with a GPU, on a machine without one. tests/gpu has what needs a real card."""

import functools
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import graphkiln_client as kiln
from graphkiln.compiler.gpus import GPUS
from graphkiln_client import _machine
from graphkiln_client._processor import as_lines
from graphkiln_client._training import devices, handover
from tests.support.functions import assert_close
from tests.training.test_failures import X, layer, run_with_one_warning

PLUGIN = "jax-cuda13-pjrt"


@pytest.fixture
def cards(monkeypatch):
    """Has TensorFlow's configuration list GPUs: by CUDA's number, a capability and a split."""

    def install(by_ordinal):
        listed = {
            tf.config.PhysicalDevice(f"/physical_device:GPU:{ordinal}", "GPU"): card
            for ordinal, card in by_ordinal.items()
        }
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: list(listed))
        monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda c: listed[c][1])
        monkeypatch.setattr(
            tf.config.experimental,
            "get_device_details",
            lambda card: {"compute_capability": listed[card][0]},
        )
        devices.gpus.cache_clear()

    yield install
    devices.gpus.cache_clear()


@pytest.fixture
def asked(monkeypatch):
    """The target and the GPU description of each request to compile."""
    requests, send = [], kiln.Client.compile

    def recording(client, graph, options, *, job, **more):
        requests.append((*options.targets, job.gpu))
        return send(client, graph, options, job=job, **more)

    monkeypatch.setattr(kiln.Client, "compile", recording)
    return requests


@pytest.mark.parametrize(
    ("scope", "variables", "expected"),
    [
        ("", [], ("/device:GPU:0", "cuda:sm_80", 1)),
        ("", ["/device:CPU:0", ""], ("/device:GPU:0", "cuda:sm_80", 1)),
        ("", ["/job:localhost/device:GPU:2"], ("/device:GPU:2", "cuda:sm_100", 3)),
        ("/device:GPU:1", ["/device:GPU:2"], ("/device:GPU:1", "cuda:sm_80", 1)),
        ("/device:CPU:0", ["/device:GPU:0"], ("/device:CPU:0", "cpu", None)),
    ],
)
def test_the_device_follows_the_scope_and_then_the_variables(cards, scope, variables, expected):
    cards({1: ((8, 0), ["half", "half"]), 3: ((10, 0), None)})
    assert devices.choose(scope, variables) == expected


def test_one_function_is_compiled_for_each_device_that_calls_it(server, cards, asked):
    cards({0: ((8, 0), None)})
    function = kiln.function(layer, server=server.grpc, fallback=False)
    for _ in range(2):
        assert_close(function(tf.constant(X)), np.tanh(X @ X))
        with tf.device("CPU"):
            assert_close(function(tf.constant(X)), np.tanh(X @ X))
    assert asked == [("cuda:sm_80", ""), ("cpu", "")]
    assert function.calls == {"launch": 4}


def test_an_architecture_that_the_service_lacks(server, cards, asked):
    cards({0: ((6, 1), None)})
    function = kiln.function(layer, server=server.grpc, fallback=False)
    run_with_one_warning(function, "does not compile for cuda:sm_61")
    assert [target for target, _ in asked] == ["cuda:sm_61", "cpu", "cpu"]
    assert function.calls == {"launch": 3}


def test_a_gpu_that_jaxlib_cannot_use(server, cards):
    cards({99: ((8, 0), None)})
    function = kiln.function(layer, server=server.grpc, runtime="artifact", fallback=False)
    run_with_one_warning(function, "jaxlib cannot use its GPU")
    assert function.calls == {"launch": 3}


def test_the_card_is_described_and_a_failed_load_is_survived(server, cards, asked, monkeypatch):
    pytest.importorskip("jax_plugins.xla_cuda13")
    cards({0: ((8, 0), None)})
    cpu, description = handover.device(None), GPUS["cuda:sm_80"].target_config()
    monkeypatch.setattr(handover, "device", lambda ordinal: cpu)
    monkeypatch.setattr(handover, "describe", lambda gpu: description)
    function = kiln.function(layer, server=server.grpc, runtime="artifact", fallback=False)
    run_with_one_warning(function, "an executable did not load")
    assert (set(asked), function.calls) == ({("cuda:sm_80", description)}, {"launch": 3})


def test_what_a_bare_gpu_machine_imports_needs_neither_grpc_nor_tensorflow():
    program = (
        "import sys, graphkiln_client._processor, graphkiln_client._training.handover;"
        "assert not {'grpc', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("fields", "target", "reason"),
    [
        ({}, "cuda:sm_90", ""),
        ({}, "cuda:sm_80", "it was compiled for cuda:sm_90, not cuda:sm_80"),
        ({}, "cpu", "it was compiled for cuda:sm_90, not a CPU"),
        ({"target": "cpu"}, "cuda:sm_90", "it was compiled for cpu, not cuda:sm_90"),
        ({"jaxlib": "2"}, "cuda:sm_90", "it was compiled by jaxlib 2 and this job has 1"),
        ({PLUGIN: "2"}, "cuda:sm_90", f"it was compiled by {PLUGIN} 2 and this job has 1"),
    ],
)
def test_a_gpu_executable_must_match(monkeypatch, fields, target, reason):
    monkeypatch.setattr(_machine, "_version", lambda package: "1")
    fingerprint = as_lines({"target": "cuda:sm_90", "jaxlib": "1", PLUGIN: "1"} | fields)
    assert _machine.mismatch(fingerprint, target) == reason


@pytest.fixture
def placed(server, cards):
    """`kiln.function` on the CPU of a job with a GPU, which has the graph and hand-over of one."""
    cards({0: ((8, 0), None)})
    with tf.device("CPU"):
        yield functools.partial(
            kiln.function, server=server.grpc, runtime="artifact", fallback=False, policy="all"
        )


def test_int32_and_variables_cross_whatever_the_shape(placed):
    def run(compile):
        total, count = tf.Variable([0.5, 1.5]), tf.Variable(-7)

        def step(x, ids, size):
            total.assign_add(tf.reduce_sum(x, 0))
            return tf.reshape(ids // 2 + count.assign_sub(1), size), x * total

        inner = compile(step)
        specs = [tf.TensorSpec([None, 2]), *[tf.TensorSpec([None], tf.int32)] * 2]
        outer = tf.function(lambda *args: inner(*args), input_signature=specs)
        calls = [(X, [-5, 4], [2, 1]), (X[:1], [-5, 4], [1, 2]), (X, [9, -9], [2, 1])]
        return inner, tf.nest.flatten([[outer(*each) for each in calls], total + 0, count + 0])

    function, results = run(placed)
    for actual, expected in zip(results, run(tf.function)[1], strict=True):
        assert_close(actual, expected)
    assert set(function.cluster_runs) == {"artifact"}


def test_a_large_variable_is_not_written_over(placed):
    state = tf.Variable(tf.zeros([32 << 20]))
    step = placed(lambda x: state.assign_add(tf.fill(state.shape, x))[0])
    step(tf.constant(1.0))
    earlier = state.value()
    assert (step(tf.constant(2.0)), earlier[-1], state[-1]) == (3, 1, 3)
    assert step.explain().clusters[0].stacks[0].donated
    assert step.cluster_runs == {"artifact": 2}


def test_results_are_freed(placed):
    step, x = placed(layer), tf.constant(X)
    live = []
    for _ in range(20):
        x = step(x)
        live.append(len(handover.device(None).client.live_arrays()))
    assert max(live[10:]) <= max(live[:5])


def test_a_cluster_on_another_device_is_launched(placed):
    def split(x):
        with tf.device("GPU:1"):
            x = tf.sinh(x @ x)
        return tf.tanh(x @ x)

    function = placed(split)
    assert_close(function(X), tf.function(split)(X))
    assert (len(function.explain().clusters), function.cluster_runs) == (2, {"artifact": 1})
