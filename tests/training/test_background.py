"""With the default options no call waits, and a job ends up compiled whatever the service does."""

import gc
import subprocess
import sys
import threading
import warnings
import weakref

import pytest
import tensorflow as tf

import graphkiln_client as kiln
from graphkiln_client._transport import outages
from tests.service.running import PATIENCE_SECONDS, clean_environment, eventually, running_server
from tests.support.functions import assert_close
from tests.training.test_failures import X, address


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A busy machine must not make the service look frozen."""
    monkeypatch.setattr(outages, "_PROMPT_SECONDS", 5)


def call_until_compiled(function, expected, counted=None, way="artifact"):
    counted = counted or (lambda: function.calls)
    eventually(lambda: (assert_close(function(X), expected), counted()[way])[1])


def test_a_call_runs_plain_until_its_executable_is_here(server, runtime, new_layer):
    function = kiln.function(new_layer, server=server.grpc, runtime=runtime, policy="all")
    with server.frozen_workers():
        for _ in range(3):
            assert_close(function(X), new_layer(X))
        assert function.calls == {"pending": 3}
    call_until_compiled(function, new_layer(X), way=runtime)


def test_what_the_service_holds_is_used_from_the_first_call(server, new_layer, monkeypatch):
    kiln.function(new_layer, server=server.grpc, wait=True)(X)
    monkeypatch.setenv("XDG_CACHE_HOME", str(server.cache_dir.parent / "another machine"))
    function = kiln.function(new_layer, server=server.grpc)
    function(X)
    assert function.calls == {"artifact": 1}
    assert function.explain().routing.compile_seconds_saved > 0


@pytest.mark.parametrize("rows", [2, None])
def test_an_enclosing_function_changes_over_too(server, new_layer, rows):
    inner = kiln.function(new_layer, server=server.grpc, policy="all")
    middle = tf.function(lambda x: tf.cond(x[0, 0] > 0, lambda: inner(x), lambda: -x))
    outer = tf.function(lambda x: middle(x) + 1, input_signature=[tf.TensorSpec([rows, 2])])
    with server.frozen_workers():
        assert_close(outer(X), new_layer(X) + 1)
    call_until_compiled(outer, new_layer(X) + 1, lambda: inner.cluster_runs)
    assert inner.explain().routing.route == "compiled"


def test_a_job_that_starts_before_its_service_warns_once_and_ends_up_compiled(
    listener,
    new_layer,
    tmp_path,
):
    server, port = address(listener), listener.getsockname()[1]
    functions = [kiln.function(each, server=server, policy="all") for each in (new_layer, tf.sin)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for function in functions * 2:
            function(X)
        assert [each.calls for each in functions] == [{"fallback": 2}] * 2
        assert "Route: plain, because it fell back (The gRPC server" in str(functions[0].explain())
        listener.close()
        with running_server(tmp_path / "service", "--grpc-port", str(port)) as running:
            for function in functions:
                call_until_compiled(function, function.python_function(X))
            function._router.service.client.reporter.send()
            assert running.metric("graphkiln_job_calls_total", way="fallback") >= 4
    assert [each.category for each in caught].count(kiln.KilnWarning) == 1


@pytest.mark.filterwarnings("ignore::graphkiln_client.KilnWarning")
def test_an_outage_keeps_no_function_alive(listener):
    def call():
        weights = tf.Variable(X)
        kiln.function(lambda x: x @ weights, server=address(listener), autograph=False)(X)
        return weakref.ref(weights)

    alive = call()
    eventually(lambda: (gc.collect(), alive() is None)[1])


def test_a_compile_outlives_the_timeout(server, new_layer):
    function = kiln.function(new_layer, server=server.grpc, wait=True, timeout=0.5)
    with server.frozen_workers(), pytest.warns(kiln.KilnWarning, match="did not finish in time"):
        function(X)
    assert server.rest.get("/v1/compilations").json()["compilations"][0]["state"] != "cancelled"
    call_until_compiled(function, new_layer(X))


def test_a_job_ends_without_its_compile_and_the_service_finishes_it(server):
    job = """if True:
        import graphkiln_client as kiln, tensorflow as tf
        def short_lived(x): return tf.cosh(x @ x)
        kiln.function(short_lived, autograph=False)(tf.eye(3))
    """

    def state():
        listed = server.rest.get("/v1/compilations").json()["compilations"]
        return [each["state"] for each in listed if each["label"] == "short_lived"]

    with server.frozen_workers():
        environment = clean_environment(GRAPHKILN_SERVER=server.grpc)
        command = [sys.executable, "-c", job]
        subprocess.run(command, env=environment, check=True, timeout=PATIENCE_SECONDS)
    eventually(lambda: state() == ["succeeded"])


def test_threads_lose_no_update_while_the_route_changes(server):
    total = tf.Variable(tf.zeros([2, 2]))
    function = kiln.function(lambda x: total.assign_add(x @ x), server=server.grpc)

    def step():
        function(tf.eye(2))
        return function._router.latest[1].is_settled

    step()
    threads = [threading.Thread(target=eventually, args=(step,)) for _ in range(8)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert_close(total, tf.eye(2) * function.calls.total())


def test_it_explains_its_own_lines_with_the_service_down(server, listener):
    def through_text(x):
        return tf.strings.to_number(tf.strings.as_string(x @ x)) @ x

    kiln.function(through_text, server=server.grpc, wait=True)(X)
    offline = kiln.function(through_text, server=address(listener))
    offline(X)
    assert offline.calls == {"artifact": 1}
    line = through_text.__code__.co_firstlineno + 1
    assert f"{__file__}:{line} in through_text" in str(offline.explain())
