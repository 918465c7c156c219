import hashlib
import http.client
import re
import ssl
import threading
import uuid

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from graphkiln.api.grpc_service import DESCRIPTOR
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, unique
from tests.service.running import channel_to, eventually
from tests.trust.guarded import ADA, BOB

Y = {"fetch": "y", "policy": "all"}
OPTIONS = pb.CompileOptions(fetches=["y"], policy="all")


@pytest.fixture
def bob(guarded):
    with guarded.called_with(BOB) as called:
        yield called


def refusal(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    return caught.value.code().name, caught.value.details()


@pytest.mark.parametrize("token", [None, ADA[:-1]])
def test_every_route_but_the_operators_needs_a_token(guarded, token):
    with guarded.called_with(token) as stranger:
        statuses = {}
        for path, operations in stranger.rest.get("/openapi.json").json()["paths"].items():
            for method, operation in operations.items():
                response = stranger.rest.request(method, re.sub(r"\{\w+\}", "0", path))
                statuses[path] = response.status_code
                assert ("security" in operation) == (response.status_code == 401)
                if response.status_code == 401:
                    assert response.headers["www-authenticate"].startswith("Bearer")
                    assert ADA[:-1] not in response.text
    open_paths = {path: status for path, status in statuses.items() if status != 401}
    assert open_paths == {"/healthz": 200, "/readyz": 200, "/metrics": 200}


@pytest.mark.parametrize("token", [None, ADA[:-1]])
def test_every_method_but_health_is_refused_before_its_message(guarded, token):
    released = threading.Event()

    def no_message_yet():
        released.wait()
        yield b""

    paths = [f"/{DESCRIPTOR.full_name}/{method.name}" for method in DESCRIPTOR.methods]
    paths.append("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
    with channel_to(guarded.grpc, token, guarded.ca) as channel:
        try:
            for path in paths:
                assert refusal(channel.stream_unary(path), no_message_yet())[0] == "UNAUTHENTICATED"
        finally:
            released.set()
        check = health_pb2_grpc.HealthStub(channel).Check
        eventually(lambda: check(health_pb2.HealthCheckRequest()).status == 1)


def test_a_stranger_is_refused_before_the_body(guarded):
    context = ssl.create_default_context(cafile=guarded.ca)
    connection = http.client.HTTPSConnection(guarded.http.removeprefix("https://"), context=context)
    connection.request("POST", "/v1/compilations", headers={"Content-Length": "1000"})
    assert connection.getresponse().status == 401
    connection.close()


def test_a_tenant_gets_the_same_answers_whatever_another_has_done(guarded, bob):
    graph, hint = unique(layer(3)), "a" * 64
    request = pb.CompileRequest(content=graph, options=OPTIONS, hint=hint)
    made = guarded.stub.Compile(request).compilation
    digests = [hashlib.sha256(graph).hexdigest(), made.graph_digest]
    digests += [each.digest for each in made.artifacts]

    def answers(compilation, digests):
        path = f"/v1/compilations/{compilation}"
        asked = [bob.rest.get(path), bob.rest.delete(path), bob.rest.get(f"{path}/graph")]
        asked += [bob.rest.get(f"/v1/blobs/{digest}") for digest in digests]
        found = [(each.json()["code"], each.json()["detail"]) for each in asked]
        for digest in digests:
            found += [
                refusal(bob.stub.Compile, pb.CompileRequest(digest=digest, options=OPTIONS)),
                refusal(bob.stub.Specialize, pb.SpecializeRequest(function_digest=digest)),
                refusal(bob.stub.ExtractFunction, pb.ExtractFunctionRequest(digest=digest)),
            ]
        return [(code, re.sub("[0-9a-f]{64}", "", text)) for code, text in found]

    seen = answers(made.id, digests)
    assert seen == answers("0" * 64, ["0" * 64] * len(digests))
    assert {code for code, _ in seen} == {"NOT_FOUND"}
    assert guarded.stub.Recall(pb.RecallRequest(hint=hint)).artifacts
    assert not bob.stub.Recall(pb.RecallRequest(hint=hint)).artifacts

    assert guarded.compile(graph, **Y)["cached"]
    compiles = guarded.metric("graphkiln_xla_compiles_total")
    assert not bob.compile(graph, **Y)["cached"]
    assert guarded.metric("graphkiln_xla_compiles_total") == compiles + 1
    assert bob.compile(graph, **Y)["cached"]


def test_work_in_flight_cannot_be_seen_joined_or_cancelled_by_another_tenant(guarded, bob):
    graph = unique(layer(3))
    with guarded.frozen_workers():
        started = guarded.compile(graph, **Y, wait="false")
        eventually(lambda: guarded.metric("graphkiln_running_tasks"))
        path = f"/v1/compilations/{started['id']}"
        assert bob.rest.get(path).status_code == bob.rest.delete(path).status_code == 404
        # To join would need no room in the queue.
        assert bob.post(graph, **Y).status_code == 429
    eventually(lambda: guarded.state(started) == "succeeded")


def test_each_request_has_one_log_line_with_its_id_and_no_token(guarded, bob):
    given = uuid.uuid4().hex
    response = bob.rest.get(f"/v1/blobs/{BOB}?token={BOB}", headers={"X-Request-Id": given})
    assert response.headers["x-request-id"] == given
    _, call = guarded.stub.ListTargets.with_call(pb.ListTargetsRequest())
    with guarded.called_with(ADA + "x") as stranger, pytest.raises(grpc.RpcError) as caught:
        stranger.stub.ListPasses(pb.ListPassesRequest())
    over_grpc = [dict(each.trailing_metadata())["x-request-id"] for each in (call, caught.value)]

    lines = [line for each in (given, *over_grpc) for line in guarded.logged(each)]
    assert [(each["method"], each["code"], each["tenant"]) for each in lines] == [
        ("DownloadBlob", "INVALID_ARGUMENT", "bob"),
        ("ListTargets", "OK", "ada"),
        ("ListPasses", "UNAUTHENTICATED", ""),
    ]
    assert all(each["seconds"] > 0 for each in lines)
    told = guarded.log.read_text() + guarded.rest.get("/metrics").text
    assert ADA not in told
    assert BOB not in told


def test_the_docs_page_loads_nothing_from_elsewhere(guarded):
    with guarded.called_with(None) as stranger:
        page = stranger.rest.get("/docs").text
        links = re.findall(r'(?:src|href)="([^"]+)"', page)
        assert "//" not in page
        assert len(links) == 3
        assert all(stranger.rest.get(link).is_success for link in links)


def test_the_page_is_open_and_its_list_is_each_tenants_own(guarded, bob):
    with guarded.called_with(None) as stranger:
        assert stranger.rest.get("/").status_code == 200
    before = bob.rest.get("/v1/compilations").json()
    with guarded.frozen_workers():
        begun = guarded.compile(unique(layer(3)), **Y, wait=False, label="ada's")
        newest = guarded.rest.get("/v1/compilations").json()["compilations"][0]
        assert (newest["id"], newest["label"]) == (begun["id"], "ada's")
        assert newest["state"] in ("queued", "running")
        assert bob.rest.get("/v1/compilations").json() == before
    eventually(lambda: guarded.state(begun) == "succeeded")
    assert bob.rest.get("/v1/compilations").json() == before
