import asyncio
import uuid

import grpc
import pytest

from graphkiln.ir import protos
from graphkiln.service.service import Service
from graphkiln.settings import Settings
from graphkiln.store.digests import digest_of
from graphkiln.tasks import keys
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, two_clusters, unique
from tests.service.running import eventually, running_server


def new_hint():
    return digest_of(uuid.uuid4().bytes)


def compile_graph(server, content, fetch="y", **fields):
    options = pb.CompileOptions(fetches=[fetch], policy="all")
    request = pb.CompileRequest(content=content, options=options, **fields)
    return server.stub.Compile(request).compilation


def recall(server, hint):
    return list(server.stub.Recall(pb.RecallRequest(hint=hint)).artifacts)


def executables(compilation):
    found = [each for each in compilation.artifacts if each.kind == "executable"]
    assert found
    return found


def debug_info(node, file):
    info = protos.GraphDef().debug_info
    info.files.append(file)
    info.traces[f"{node}@"].file_line_cols.add(file_index=0, line=7, func="step")
    return info.SerializeToString()


def test_a_hint_recalls_its_last_result_whether_compiled_or_cached(server):
    hint = new_hint()
    assert recall(server, hint) == []
    for size in (31, 32, 31):
        compilation = compile_graph(server, layer(size), hint=hint)
        assert recall(server, hint) == executables(compilation)
    assert compilation.cached

    server.blob_path(executables(compilation)[0].digest).unlink()
    assert recall(server, hint) == []


def test_a_background_request_is_remembered_when_it_ends_and_after_a_restart(server):
    hint = new_hint()
    compile_graph(server, layer(33), hint=hint, background=True)
    remembered = eventually(lambda: recall(server, hint))
    with running_server(server.cache_dir, "--workers", "1") as another:
        assert eventually(lambda: recall(another, hint)) == remembered


def test_another_build_recalls_nothing(server, monkeypatch):
    hint = new_hint()
    compile_graph(server, layer(34), hint=hint)

    def recalled():
        return asyncio.run(Service(Settings(cache_dir=server.cache_dir)).recall(hint)).artifacts

    eventually(recalled)
    monkeypatch.setattr(keys, "build_key", lambda: "a later one")
    assert not recalled()


def test_debug_info_gives_the_stacks(server):
    graph = unique(two_clusters(4))
    first = compile_graph(server, graph, "z", debug_info=debug_info("text", "first.py"))
    (host_op,) = [each for each in first.report.host_ops if each.node == "text"]
    assert [(each.file, each.line) for each in host_op.stack] == [("first.py", 7)]


@pytest.mark.parametrize(
    "call",
    [
        lambda server: compile_graph(server, layer(3), debug_info=b"\x0a\xff"),
        lambda server: compile_graph(
            server, layer(3), debug_info=debug_info("y", "caf_").replace(b"caf_", b"caf\xe9")
        ),
        lambda server: compile_graph(server, layer(3), hint="../hint"),
        lambda server: recall(server, ""),
    ],
)
def test_a_malformed_hint_or_debug_info_is_refused(server, call):
    with pytest.raises(grpc.RpcError) as raised:
        call(server)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
