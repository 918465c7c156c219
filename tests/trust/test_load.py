"""A full queue, requests past the limits, and draining."""

import gzip
import signal
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from graphkiln_client import Client, ServiceUnavailable
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, unique
from tests.service.running import PATIENCE_SECONDS, eventually, running_server
from tests.trust.guarded import ADA

Y = {"fetch": "y", "target": "none"}
OPTIONS = pb.CompileOptions(fetches=["y"], targets=["none"])


def test_a_full_queue_says_when_to_retry_and_the_client_waits(guarded):
    def refusals():
        return guarded.metric("graphkiln_rejected_tasks_total")

    def client(**options):
        return Client(guarded.grpc, token=ADA, ca=guarded.ca, **options)

    guarded.compile(layer(2), **Y)
    with ThreadPoolExecutor() as threads, client() as patient, client(timeout=0.9) as hurried:
        with guarded.frozen_workers():
            guarded.compile(unique(layer(2)), **Y, wait="false")
            eventually(lambda: guarded.metric("graphkiln_running_tasks"))
            assert guarded.compile(layer(2), **Y)["cached"]
            for wait in ("true", "false"):
                response = guarded.post(unique(layer(2)), **Y, wait=wait)
                assert response.status_code == 429
            retry_seconds = int(response.headers["retry-after"])
            with pytest.raises(ServiceUnavailable) as caught:
                hurried.compile(unique(layer(2)), OPTIONS)
            assert caught.value.code in ("RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED")

            before, started = refusals(), time.monotonic()
            waiting = threads.submit(patient.compile, unique(layer(2)), OPTIONS)
            eventually(lambda: refusals() > before)
        assert waiting.result().state == "succeeded"
        assert time.monotonic() - started >= retry_seconds >= 1


def post_gzipped(server, body, path="/v1/compilations"):
    return server.rest.post(path, content=body, params=Y, headers={"Content-Encoding": "gzip"})


def test_a_gzipped_body_is_the_same_request(guarded):
    graph = layer(2) + b"#" * 3_000_000
    plain = guarded.compile(graph, **Y)
    for body in (gzip.compress(graph), gzip.compress(graph[:9]) + gzip.compress(graph[9:])):
        assert post_gzipped(guarded, body).json()["id"] == plain["id"]
    for damaged in (body[:-3], body + b"more", graph, b""):
        response = post_gzipped(guarded, damaged)
        assert (response.status_code, "gzip" in response.text) == (400, True)


@pytest.mark.parametrize("path", ["/v1/compilations", "/v1/specializations"])
def test_a_body_that_would_decompress_to_a_gigabyte_is_refused(guarded, path):
    response = post_gzipped(guarded, gzip.compress(bytes(1 << 22)) * 256, path)
    assert (response.status_code, "decompress" in response.text) == (413, True)


def test_a_compressed_message_is_held_to_the_same_limit(guarded):
    request = pb.CompileRequest(content=bytes(65 << 20))
    with pytest.raises(grpc.RpcError, match="larger than max"):
        guarded.stub.Compile(request, compression=grpc.Compression.Gzip)


def test_headers_and_lists_have_limits(guarded):
    response = guarded.rest.get("/v1/targets", headers={"X-Padding": "x" * 70_000})
    assert (response.status_code, "65,536" in response.text) == (413, True)
    response = guarded.post(layer(2), **{"pass": ["expand"] * 257})
    assert (response.status_code, "`passes`" in response.text) == (413, True)
    with pytest.raises(grpc.RpcError, match=r"`specs` .* 100,000"):
        guarded.stub.Specialize(
            pb.SpecializeRequest(function_digest="0" * 64, specs=[""] * 100_001)
        )


def test_headers_that_never_end_are_cut_off(guarded):
    context = ssl.create_default_context(cafile=guarded.ca)
    address = "127.0.0.1", guarded.rest.base_url.port
    with context.wrap_socket(socket.create_connection(address), server_hostname=address[0]) as peer:
        peer.settimeout(PATIENCE_SECONDS)
        peer.sendall(b"GET /healthz HTTP/1.1\r\nX-Padding: " + b"x" * (256 << 10))
        assert peer.recv(1000).startswith(b"HTTP/1.1 400")


def test_draining_finishes_background_work_and_refuses_new_work(tmp_path):
    with running_server(tmp_path, "--workers", "1", "--drain-seconds", "200") as server:
        with server.frozen_workers():
            started = server.compile(layer(2), **Y, wait="false")
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: server.rest.get("/readyz").status_code == 503)
            refused = server.post(layer(3), **Y)
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            watch = server.stub.WatchCompilation(pb.WatchCompilationRequest(id=started["id"]))
            assert next(watch).compilation.state in ("queued", "running")
        assert list(watch)[-1].compilation.state == "succeeded"
        assert server.process.wait() == 0


def test_work_that_outlasts_the_drain_ends_with_an_error_to_retry(tmp_path):
    with (
        running_server(tmp_path, "--workers", "1", "--drain-seconds", "0.1") as server,
        ThreadPoolExecutor() as threads,
        server.frozen_workers(),
    ):
        over_rest = threads.submit(server.post, layer(2), **Y)
        over_grpc = server.stub.Compile.future(pb.CompileRequest(content=layer(2), options=OPTIONS))
        eventually(lambda: server.metric("graphkiln_cache_lookups_total", result="shared"))
        server.process.send_signal(signal.SIGTERM)
        assert over_rest.result().status_code == 503
        assert over_grpc.code() == grpc.StatusCode.UNAVAILABLE
        assert server.process.wait() == 0
