"""The service is down, slow, frozen or dies. A stopped worker stands for a long compile."""

import asyncio
import contextlib
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphkiln_client import AsyncClient, Client, KilnError, ServiceUnavailable
from graphkiln_client._transport import connection
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, unique
from tests.service.running import eventually, is_alive, running_server

Y = pb.CompileOptions(fetches=["y"], targets=["none"])


@pytest.fixture(autouse=True)
def quick_probes_and_a_private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(connection, "_SECONDS_BETWEEN_PROBES", 0.2)
    monkeypatch.setattr(connection, "_PROBE_SECONDS", 2.0)


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("cache"), "--workers", "1") as running:
        yield running


@contextlib.contextmanager
def stopped_worker(server):
    with Client(server.grpc, cache=False) as client:
        client.compile(unique(layer(2)), Y)
    (worker,) = server.workers()
    worker.suspend()
    try:
        yield worker
    finally:
        if is_alive(worker):
            worker.resume()


def submitted(server, start):
    """Returns what `start` does, once the server has begun the request that it makes."""

    def misses():
        return server.metric("graphkiln_cache_lookups_total", cache="request", result="miss")

    before = misses()
    started = start()
    eventually(lambda: misses() > before)
    return started


@pytest.mark.parametrize(("listens", "words"), [(False, "refused"), (True, "does not answer")])
def test_a_port_that_refuses_or_never_answers(listens, words):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        with Client(f"127.0.0.1:{port.getsockname()[1]}") as client:
            assert client.recall("0" * 64) == []
            with pytest.raises(ServiceUnavailable, match=words) as caught:
                client.compile(layer(2), Y)
    assert caught.value.code == "UNAVAILABLE"


def test_a_healthy_compile_outlasts_the_probes_and_a_frozen_server_does_not(own_server):
    with ThreadPoolExecutor() as threads, Client(own_server.grpc) as client:
        with stopped_worker(own_server):
            slow = threads.submit(client.compile, unique(layer(2)), Y)
            time.sleep(3)
        assert slow.result().state == "succeeded"

        with stopped_worker(own_server):
            call = submitted(
                own_server, lambda: threads.submit(client.compile, unique(layer(2)), Y)
            )
            own_server.process.send_signal(signal.SIGSTOP)
            try:
                with pytest.raises(ServiceUnavailable, match="does not answer"):
                    call.result()
                with pytest.raises(ServiceUnavailable, match="does not answer"):
                    client.blob(slow.result().graph_digest)
            finally:
                own_server.process.send_signal(signal.SIGCONT)
        assert client.blob(slow.result().graph_digest)


def test_the_deadline_ends_a_slow_compile(own_server):
    with (
        stopped_worker(own_server),
        Client(own_server.grpc, timeout=0.5) as client,
        pytest.raises(ServiceUnavailable, match=r"0\.5 s") as caught,
    ):
        client.compile(unique(layer(2)), Y)
    assert caught.value.code == "DEADLINE_EXCEEDED"


def test_a_request_whose_worker_is_killed_is_tried_again(own_server):
    with ThreadPoolExecutor() as threads, Client(own_server.grpc) as client:
        with stopped_worker(own_server) as worker:
            call = submitted(
                own_server, lambda: threads.submit(client.compile, unique(layer(2)), Y)
            )
            worker.kill()
            eventually(lambda: not is_alive(worker))
        assert call.result().state == "succeeded"


def test_cancelling_a_coroutine_withdraws_its_request(own_server):
    def cancelled():
        return own_server.metric("graphkiln_requests_total", method="Compile", code="CANCELLED")

    async def cancel():
        async with AsyncClient(own_server.grpc) as client:
            before = cancelled()
            task = asyncio.ensure_future(client.compile(unique(layer(2)), Y))
            await asyncio.sleep(1)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert eventually(lambda: cancelled() > before)

    with stopped_worker(own_server):
        asyncio.run(cancel())


def test_closing_the_client_ends_its_requests(own_server):
    with ThreadPoolExecutor() as threads, stopped_worker(own_server):
        with Client(own_server.grpc) as client:
            call = submitted(
                own_server, lambda: threads.submit(client.compile, unique(layer(2)), Y)
            )
        with pytest.raises(KilnError) as caught:
            call.result()
    assert caught.value.code == "CANCELLED"


def test_a_server_that_dies_mid_request_and_comes_back(tmp_path):
    graph = unique(layer(2))
    with running_server(tmp_path / "service", "--workers", "1") as server:
        client = Client(server.grpc)
        with ThreadPoolExecutor() as threads, stopped_worker(server) as worker:
            call = submitted(server, lambda: threads.submit(client.compile, graph, Y))
            server.process.kill()
            with pytest.raises(ServiceUnavailable, match=server.grpc):
                call.result()
    eventually(lambda: not is_alive(worker))
    port = server.grpc.rpartition(":")[2]
    with client, running_server(tmp_path / "service", "--workers", "1", "--grpc-port", port):
        assert client.compile(graph, Y).state == "succeeded"
