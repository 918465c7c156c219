"""The client leaves a connection that is of no more use, and needs no proxy for this machine."""

import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from graphkiln_client import Client
from graphkiln_client._transport import connection
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, unique
from tests.support.relay import running_relay


@pytest.fixture
def relay(server):
    with running_relay(lambda: server.grpc) as running:
        yield running


def succeeds(client):
    return (
        client.compile(unique(layer(2)), pb.CompileOptions(fetches=["y"], targets=["none"])).state
        == "succeeded"
    )


def test_a_retry_reaches_another_server_than_the_one_that_is_draining(server, relay):
    class Draining(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(self.refuse)

        def refuse(self, request, context):
            relay.choose_backend = lambda: server.grpc
            context.abort(grpc.StatusCode.UNAVAILABLE, "It is shutting down.")

    with ThreadPoolExecutor() as threads:
        draining = grpc.server(threads, [Draining()])
        port = draining.add_insecure_port("127.0.0.1:0")
        relay.choose_backend = lambda: f"127.0.0.1:{port}"
        draining.start()
        try:
            with Client(relay.address, cache=False) as client:
                assert succeeds(client)
        finally:
            draining.stop(0).wait()
    assert len(relay.passages) > 1


def test_a_connection_that_has_fallen_silent_is_replaced(relay, monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_BETWEEN_PROBES", 0.2)
    monkeypatch.setattr(connection, "_PROBE_SECONDS", 2.0)
    with Client(relay.address, cache=False) as client:
        assert succeeds(client)
        relay.passages[0].is_silenced = True
        assert succeeds(client)
    assert len(relay.passages) > 1


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_this_machine_is_reached_without_the_proxy(server, host, monkeypatch):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # It never listens.
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "nothing.invalid")
        with Client(f"{host}:{server.grpc.rpartition(':')[2]}", cache=False) as client:
            assert succeeds(client)
