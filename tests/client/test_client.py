import asyncio
import hashlib
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf import text_format

from graphkiln.ir import protos
from graphkiln_client import AsyncClient, Client, KilnError, ServiceUnavailable
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, node, unique
from tests.service.running import eventually

Y = pb.CompileOptions(fetches=["y"], policy="all")
CALLS = "graphkiln_requests_total"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    return tmp_path / "xdg/graphkiln-client/v1"


@pytest.fixture
def client(server):
    with Client(server.grpc) as opened:
        yield opened


def new_hint():
    return hashlib.sha256(uuid.uuid4().bytes).hexdigest()


def artifact(result, kind):
    (found,) = (each for each in result.artifacts if each.kind == kind)
    return found


def specialization(compilation, rows):
    specs = [each.spec.replace("?", str(rows)) for each in compilation.report.clusters[0].arguments]
    digest = artifact(compilation, "function").digest
    return pb.SpecializeRequest(function_digest=digest, specs=specs)


def test_a_hit_is_one_call_and_needs_no_debug_info(server, cache):
    graph, asked = unique(layer(3)), []

    def debug_info():
        asked.append(True)
        return b""

    with Client(server.grpc, cache=False) as client:
        first = client.compile(graph, Y, debug_info=debug_info)
        before = server.metric(CALLS, protocol="grpc")
        second = client.compile(graph, Y, debug_info=debug_info)
    assert (first.state, first.cached, second.cached) == ("succeeded", False, True)
    assert server.metric(CALLS, protocol="grpc") == before + 1
    assert len(asked) == 1
    assert not cache.exists()


def test_a_restarted_job_asks_only_for_the_build_and_can_do_without(server, monkeypatch):
    graph, hint = unique(layer(3, rows=-1)), new_hint()

    def job():
        with Client() as client:
            compilation = client.compile(graph, Y, hint=hint)
            specialized = client.specialize(specialization(compilation, 5))
            digests = compilation.graph_digest, artifact(specialized, "executable").digest
            return compilation.report, list(map(client.blob, digests)), client.recall(hint)

    monkeypatch.setenv("GRAPHKILN_SERVER", server.grpc)
    first = job()
    before = server.metric(CALLS, protocol="grpc")
    assert job() == first
    assert server.metric(CALLS, protocol="grpc") == before + 1
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GRAPHKILN_SERVER", f"127.0.0.1:{unanswered.getsockname()[1]}")
        assert job() == first


def test_options_and_the_job_are_part_of_the_local_key(server, client):
    graph = unique(layer(3))
    client.compile(graph, Y)
    assert not client.compile(graph, pb.CompileOptions(fetches=["y"], targets=["none"])).cached
    before = server.metric(CALLS, protocol="grpc")
    client.compile(graph, Y, job=pb.Job(tensorflow="2.19.0"))
    assert server.metric(CALLS, protocol="grpc") > before


def test_a_hint_is_recalled_from_the_disk_or_the_service(server, client):
    hint = new_hint()
    assert client.recall(hint) == []
    executable = artifact(client.compile(unique(layer(3)), Y, hint=hint), "executable")
    assert client.recall(hint) == [executable]
    with Client(server.grpc, cache=False) as elsewhere:
        assert eventually(lambda: elsewhere.recall(hint)) == [executable]


def test_a_message_is_sent_as_its_bytes(client):
    graph = protos.GraphDef.FromString(client.blob(client.compile(layer(3), Y).graph_digest))
    assert client.compile(graph, Y).id == client.compile(protos.serialize(graph), Y).id


def test_a_large_graph_is_streamed_and_a_large_report_arrives(client):
    names = [f"{index}{'n' * 2**20}" for index in range(5)]
    graph = layer(3) + "".join(node(name, "AsString", "y") for name in names).encode()
    message = text_format.Parse(graph, protos.GraphDef())
    message.node.add(name="unused", op="NoOp").attr["_padding"].s = bytes(65 << 20)
    options = pb.CompileOptions(fetches=names, targets=["none"])
    compilation = client.compile(message, options)
    assert compilation.report.ByteSize() > 4 << 20
    assert len(client.blob(compilation.graph_digest)) > 4 << 20


def test_corrupt_local_entries_are_fetched_again(client, cache):
    graph = unique(layer(3))
    compilation = client.compile(graph, Y)
    content = client.blob(compilation.graph_digest)
    for path in cache.glob("*/*"):
        path.write_bytes(path.read_bytes()[:-20])
    assert client.compile(graph, Y).report == compilation.report
    assert client.blob(compilation.graph_digest) == content
    assert (cache / "blobs" / compilation.graph_digest).read_bytes() == content


def test_a_result_whose_blob_was_evicted_is_asked_for_again(server, client):
    graph = unique(layer(11))
    digest = client.compile(graph, Y).graph_digest
    server.blob_path(digest).unlink()
    with Client(server.grpc) as restarted, pytest.raises(KilnError) as caught:
        restarted.blob(digest)
    assert caught.value.code == "NOT_FOUND"
    assert b"XlaLaunch" in client.blob(client.compile(graph, Y).graph_digest)


def test_specialize_gives_back_a_function_that_the_service_evicted(server, client):
    request = specialization(client.compile(unique(layer(12, rows=-1)), Y), 2)
    client.blob(request.function_digest)
    server.blob_path(request.function_digest).unlink()
    assert artifact(client.specialize(request), "executable").target == "cpu"


def test_a_cache_that_cannot_be_written_is_no_error(client, cache):
    cache.parents[1].write_text("a file where the folder should be")
    assert b"XlaLaunch" in client.blob(client.compile(layer(3), Y).graph_digest)


def test_threads_share_a_client(client):
    graphs = [unique(layer(3)) for _ in range(2)] * 4
    with ThreadPoolExecutor(len(graphs)) as threads:
        results = list(threads.map(lambda graph: client.compile(graph, Y), graphs))
        blobs = set(threads.map(client.blob, [each.graph_digest for each in results]))
    assert (len({each.id for each in results}), len(blobs)) == (2, 1)


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (
            lambda client: client.compile(layer(3), pb.CompileOptions(fetches=["prodcut"])),
            "product",
        ),
        (lambda client: client.compile(layer(3), Y, hint="mine"), "hint 'mine'"),
        (lambda client: client.blob("../written"), "hexadecimal"),
        (lambda client: Client("http://127.0.0.1:8080"), "HOST:PORT"),
        (lambda client: Client(timeout=0), "positive"),
    ],
)
def test_bad_input_is_named(client, act, words):
    with pytest.raises(KilnError, match=words) as caught:
        act(client)
    assert caught.value.code == "INVALID_ARGUMENT"
    assert not isinstance(caught.value, ServiceUnavailable)


def test_the_asyncio_client_does_the_same(server):
    graph, hint = unique(layer(3, rows=-1)), new_hint()

    async def use():
        async with AsyncClient(server.grpc) as client:
            first, second = await asyncio.gather(
                client.compile(graph, Y), client.compile(layer(3), Y, hint=hint)
            )
            assert await client.recall(hint) == [artifact(second, "executable")]
            specialized = await client.specialize(specialization(first, 6))
            assert b"6x3" in await client.blob(artifact(specialized, "stablehlo").digest)
        with pytest.raises(KilnError, match="closed"):
            await client.blob(first.graph_digest)

    asyncio.run(use())


def test_importing_the_package_is_enough_to_reach_its_messages():
    program = "import graphkiln_client as k; k.v1.kiln_pb2, k.v1.report_pb2, k.v1.kiln_pb2_grpc"
    subprocess.run([sys.executable, "-c", program], check=True)
