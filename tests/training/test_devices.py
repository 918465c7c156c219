"""A job with a GPU, on a machine without one. benchmarks/training.py checks a real card."""

import numpy as np
import pytest
import tensorflow as tf

import graphkiln_client as kiln
from graphkiln_client._runtime import devices
from tests.support.functions import assert_close
from tests.training.test_failures import X, layer, run_with_one_warning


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
            lambda card: {"compute_capability": listed[card][0], "device_name": "card"},
        )
        devices.gpus.cache_clear()

    yield install
    devices.gpus.cache_clear()


@pytest.fixture
def asked(monkeypatch):
    """The target, the device and the kind of executables of each request to compile."""
    requests, send = [], kiln.Client.compile

    def recording(client, graph, options, **more):
        requests.append((*options.targets, options.device, options.executables))
        return send(client, graph, options, **more)

    monkeypatch.setattr(kiln.Client, "compile", recording)
    return requests


@pytest.mark.parametrize(
    ("scope", "variables", "expected"),
    [
        ("", [], ("/device:GPU:0", "cuda:sm_80", "card")),
        ("", ["/device:CPU:0", ""], ("/device:GPU:0", "cuda:sm_80", "card")),
        ("", ["/job:localhost/device:GPU:2"], ("/device:GPU:2", "cuda:sm_100", "card")),
        ("/device:GPU:1", ["/device:GPU:2"], ("/device:GPU:1", "cuda:sm_80", "card")),
        ("/device:CPU:0", ["/device:GPU:0"], ("/device:CPU:0", "cpu", "")),
    ],
)
def test_the_device_follows_the_scope_and_then_the_variables(cards, scope, variables, expected):
    cards({1: ((8, 0), ["half", "half"]), 3: ((10, 0), None)})
    assert devices.choose(scope, variables)[:3] == expected


@pytest.mark.filterwarnings("ignore::graphkiln_client.KilnWarning")
def test_one_function_is_compiled_for_each_device_that_calls_it(server, cards, asked):
    cards({0: ((8, 0), None), 1: ((9, 0), None)})
    function = kiln.function(layer, server=server.grpc, fallback=False)
    for scope in (None, "GPU:1", "CPU") * 2:
        with tf.device(scope):
            assert_close(function(tf.constant(X)), np.tanh(X @ X))
    assert asked == [
        ("cuda:sm_80", "", "tensorflow"),
        ("cuda:sm_90", "/device:GPU:1", "tensorflow"),
        ("cpu", "", "tensorflow"),
    ]
    assert function.calls == {"launch": 4, "artifact": 2}


@pytest.mark.parametrize("capability", [(8, 0), (6, 1)])
def test_with_no_worker_for_its_card_the_job_waits_for_no_compile(server, cards, capability):
    cards({0: (capability, None)})
    compiles = server.metric("graphkiln_xla_compiles_total")
    function = kiln.function(layer, server=server.grpc, fallback=False)
    run_with_one_warning(function, "no worker has TensorFlow .* for cuda:sm_")
    assert function.calls == {"launch": 3}
    assert server.metric("graphkiln_xla_compiles_total") == compiles


def test_the_launch_runtime_asks_for_no_executables(server, asked):
    kiln.function(layer, server=server.grpc, runtime="launch", fallback=False)(X)
    assert asked == [("cpu", "", "none")]


def test_int32_and_variables_reach_a_cluster_whatever_the_shape(server, cards):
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

    cards({0: ((8, 0), None)})
    with tf.device("CPU"):
        function, results = run(kiln.function(server=server.grpc, fallback=False, policy="all"))
    for actual, expected in zip(results, run(tf.function)[1], strict=True):
        assert_close(actual, expected)
    assert set(function.cluster_runs) == {"artifact"}
