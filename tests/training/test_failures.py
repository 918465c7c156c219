"""Training goes on, with one warning, whatever happens to the service or to an executable."""

import signal
import socket
import threading

import numpy as np
import pytest
import tensorflow as tf

import graphkiln_client as kiln
from graphkiln_client import _machine
from tests.service.running import eventually, running_server
from tests.support.functions import assert_close

X = np.float32([[0.5, -1], [2, 0.25]])


def layer(x):
    return tf.tanh(x @ X)


def run_with_one_warning(function, match):
    """On two shapes, so on two traces."""
    with pytest.warns(kiln.KilnWarning, match=match) as caught:  # noqa: PT031
        for x in (X, X[:1], X):
            assert_close(function(tf.constant(x)), np.tanh(x @ X))
    assert len([each for each in caught if each.category is kiln.KilnWarning]) == 1


@pytest.fixture
def listener():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def address(bound):
    return f"127.0.0.1:{bound.getsockname()[1]}"


def test_a_service_that_is_down(listener):
    function = kiln.function(layer, server=address(listener))
    run_with_one_warning(function, "runs as plain TensorFlow")
    assert function.calls == {"fallback": 3}
    with pytest.raises(kiln.ServiceUnavailable):
        kiln.function(layer, server=address(listener), fallback=False)(X)


def test_a_service_that_never_answers(listener):
    listener.listen()
    function = kiln.function(layer, server=address(listener), timeout=1)
    run_with_one_warning(function, "runs as plain TensorFlow")
    assert function.calls == {"fallback": 3}


def test_a_service_that_dies_during_the_request(tmp_path):
    with running_server(tmp_path / "service", "--workers", "1") as server:
        (worker,) = eventually(server.workers)
        worker.send_signal(signal.SIGSTOP)

        def kill_once_asked():
            eventually(lambda: server.metric("graphkiln_running_tasks"))
            server.process.kill()
            worker.kill()

        killer = threading.Thread(target=kill_once_asked)
        killer.start()
        function = kiln.function(layer, server=server.grpc)
        run_with_one_warning(function, "runs as plain TensorFlow")
        killer.join()
    assert function.calls == {"fallback": 3}


def test_the_switch_turns_it_off(listener, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_DISABLE", "1")
    function = kiln.function(layer, server=address(listener), fallback=False)
    assert_close(function(X), np.tanh(X @ X))
    assert function.calls == {"disabled": 1}


@pytest.fixture
def older_cpu(monkeypatch):
    poorer = {
        name: " ".join(value.split()[1:]) if name in _machine.FEATURE_FIELDS else value
        for name, value in _machine.this_processor().items()
    }
    monkeypatch.setattr(_machine, "this_processor", lambda: poorer)
    monkeypatch.setattr(_machine, "cpu_topology", lambda: b"")


@pytest.mark.usefixtures("older_cpu")
def test_an_executable_for_another_cpu_is_not_loaded(server):
    function = kiln.function(layer, server=server.grpc, runtime="artifact", fallback=False)
    run_with_one_warning(function, "CPU features that this host lacks")
    assert function.calls == {"launch": 3}


@pytest.mark.usefixtures("older_cpu")
def test_nor_is_one_that_is_compiled_in_the_middle_of_a_step(server):
    inner = kiln.function(layer, server=server.grpc, runtime="artifact", fallback=False)
    outer = tf.function(lambda x: inner(x), input_signature=[tf.TensorSpec([None, 2])])
    run_with_one_warning(outer, "CPU features that this host lacks")
    assert inner.cluster_runs == {"launch": 3}


def test_an_executable_from_another_jaxlib_is_not_loaded(server, monkeypatch):
    monkeypatch.setattr(_machine, "_jaxlib_version", lambda: "0.10.1")
    function = kiln.function(layer, server=server.grpc, runtime="artifact", fallback=False)
    run_with_one_warning(function, "this job 0.10.1")
    assert function.calls == {"launch": 3}


def test_a_damaged_executable_is_never_loaded(server, tmp_path):
    first = kiln.function(layer, server=server.grpc, runtime="artifact", fallback=False)
    first(X)
    blobs = [each for each in (tmp_path / "cache").rglob("*") if each.is_file()]
    (executable,) = [each for each in blobs if b"\x7fELF" in each.read_bytes()]
    intact = executable.read_bytes()
    executable.write_bytes(intact.replace(b"\x7fELF", b"\x7fELG"))
    second = kiln.function(layer, server=server.grpc, runtime="artifact", fallback=False)
    assert_close(second(X), np.tanh(X @ X))
    assert (second.calls, executable.read_bytes()) == ({"artifact": 1}, intact)


def test_after_an_edit_only_the_changed_cluster_compiles(server):
    def compiles(activation):
        def function(x):
            hidden = tf.strings.to_number(tf.strings.as_string(tf.sinh(x @ x) * 1.375))
            return activation(hidden @ x) * 1.375

        before = server.metric("graphkiln_xla_compiles_total")
        kiln.function(function, server=server.grpc, runtime="artifact", fallback=False)(X)
        return server.metric("graphkiln_xla_compiles_total") - before

    assert [compiles(each) for each in (tf.sin, tf.cos, tf.sin)] == [2, 1, 0]
