import hashlib
import os

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, node, placeholder, unique
from tests.service.running import eventually

OPTIONS = pb.CompileOptions(fetches=["y"], policy="all")


def upload(server, content, size=1 << 20):
    pieces = (content[start : start + size] for start in range(0, len(content), size))
    return server.stub.UploadBlob(pb.UploadBlobRequest(chunk=piece) for piece in pieces).digest


def failure_of(method, request):
    with pytest.raises(grpc.RpcError) as failure:
        method(request)
    return failure.value.code().name, failure.value.details()


def test_a_client_asks_by_digest_and_uploads_only_on_a_miss(server):
    graph = unique(layer(3))
    request = pb.CompileRequest(digest=hashlib.sha256(graph).hexdigest(), options=OPTIONS)
    assert failure_of(server.stub.Compile, request)[0] == "NOT_FOUND"
    assert upload(server, graph, size=100) == request.digest
    first = server.stub.Compile(request).compilation
    assert (first.state, first.cached) == ("succeeded", False)
    server.blob_path(request.digest, uploaded=True).unlink()
    assert server.stub.Compile(request).compilation.cached


def test_both_protocols_share_one_cache(server):
    graph = unique(layer(3))
    over_grpc = server.stub.Compile(pb.CompileRequest(content=graph, options=OPTIONS)).compilation
    over_rest = server.compile(graph, fetch="y", policy="all", target="cpu")
    assert (over_rest["id"], over_rest["cached"]) == (over_grpc.id, True)
    request = pb.GetCompilationRequest(id=over_grpc.id)
    assert server.stub.GetCompilation(request).compilation == over_grpc


def test_a_blob_past_the_message_limits_is_streamed(server):
    content = os.urandom(70 << 20)
    digest = upload(server, content)
    assert digest == hashlib.sha256(content).hexdigest()
    chunks = [
        each.chunk for each in server.stub.DownloadBlob(pb.DownloadBlobRequest(digest=digest))
    ]
    assert max(map(len, chunks)) <= 1 << 20
    assert hashlib.sha256(b"".join(chunks)).hexdigest() == digest


def test_a_report_may_pass_four_mebibytes(server):
    names = (f"n{number}_{'x' * 50_000}" for number in range(90))
    graph = placeholder("x", 2) + "".join(node(name, "AsString", "x") for name in names)
    compilation = server.stub.Compile(pb.CompileRequest(content=graph.encode())).compilation
    assert compilation.report.ByteSize() > 4 << 20


def test_watching_ends_with_the_result_or_the_error(server):
    def last_update(graph):
        request = pb.CompileRequest(content=unique(graph), options=OPTIONS, background=True)
        started = server.stub.Compile(request).compilation
        assert started.state == "queued"
        *before, last = server.stub.WatchCompilation(pb.WatchCompilationRequest(id=started.id))
        assert {update.compilation.state for update in before} <= {"queued", "running"}
        return last.compilation

    assert len(last_update(layer(3)).report.clusters) == 1
    failed = last_update(node("y", "Neg", "absent").encode())
    assert (failed.state, failed.error.code) == ("failed", "INVALID_ARGUMENT")
    assert "absent" in failed.error.message


def test_specializing_for_the_same_shapes_reuses_the_executable(server):
    request = pb.CompileRequest(content=layer(6), options=OPTIONS)
    compilation = server.stub.Compile(request).compilation
    digests = {artifact.kind: artifact.digest for artifact in compilation.artifacts}
    (cluster,) = compilation.report.clusters
    compiles = server.metric("graphkiln_xla_compiles_total")
    specialization = server.stub.Specialize(
        pb.SpecializeRequest(
            function_digest=digests["function"], specs=[each.spec for each in cluster.arguments]
        )
    )
    assert specialization.binding == cluster.binding
    assert specialization.artifacts[-1].digest == digests["executable"]
    assert server.metric("graphkiln_xla_compiles_total") == compiles


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (pb.CompileRequest(), "no input"),
        (pb.CompileRequest(digest="../x"), "not a digest"),
        (pb.CompileRequest(content=b"\xff\x00garbage"), "GraphDef"),
        (pb.CompileRequest(content=b"", options=pb.CompileOptions(form="é\n" * 9999)), "form"),
    ],
    ids=["empty", "digest", "garbage", "long"],
)
def test_bad_input_is_an_invalid_argument(server, message, words):
    code, details = failure_of(server.stub.Compile, message)
    assert (code, words in details) == ("INVALID_ARGUMENT", True)


def test_a_blob_that_is_no_function_cannot_be_specialized(server):
    request = pb.SpecializeRequest(function_digest=upload(server, b"\xff\x00garbage"))
    assert failure_of(server.stub.Specialize, request)[0] == "INVALID_ARGUMENT"


def test_a_streamed_answer_can_fail(server):
    request = pb.DownloadBlobRequest(digest="0" * 64)
    assert failure_of(lambda each: list(server.stub.DownloadBlob(each)), request)[0] == "NOT_FOUND"


def test_health_and_reflection(server):
    with grpc.insecure_channel(server.grpc) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        request = health_pb2.HealthCheckRequest(service="graphkiln.v1.Kiln")
        eventually(lambda: check(request).status == health_pb2.HealthCheckResponse.SERVING)
        reflected = ProtoReflectionDescriptorDatabase(channel)
        assert "graphkiln.v1.Kiln" in reflected.get_services()
        file = reflected.FindFileContainingSymbol("graphkiln.v1.Kiln")
        assert "Compile" in {method.name for method in file.service[0].method}


def test_reflection_finds_a_single_method(server):
    requests = (
        reflection_pb2.ServerReflectionRequest(file_containing_symbol=f"graphkiln.v1.Kiln.{name}")
        for name in ("Compile", "Absent")
    )
    with grpc.insecure_channel(server.grpc) as channel:
        answers = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(requests)
        kinds = [answer.WhichOneof("message_response") for answer in answers]
    assert kinds == ["file_descriptor_response", "error_response"]
