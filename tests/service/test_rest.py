import hashlib
import http.client
import json

import pytest

from tests.service.graphs import layer, node, two_clusters, unique

Y = {"fetch": "y", "policy": "all"}


def assert_problem(response, status, code, words):
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code)
    assert words in problem["detail"]


def test_a_graph_comes_back_rewritten_and_compiled(server):
    compilation = server.compile(unique(two_clusters(3)), fetch="z", policy="all")
    assert (compilation["state"], compilation["cached"]) == ("succeeded", False)
    assert compilation["failures"] == []
    assert all(compilation["toolchain"].values())
    report = compilation["report"]
    assert {op["op"] for op in report["host_ops"]} == {"AsString", "StringToNumber"}
    assert len(report["clusters"]) == 2
    assert {(each["cluster"], each["kind"]) for each in compilation["artifacts"]} == {
        (cluster["name"], kind)
        for cluster in report["clusters"]
        for kind in ("function", "stablehlo", "executable")
    }
    for artifact in compilation["artifacts"]:
        blob = server.rest.get(f"/v1/blobs/{artifact['digest']}").content
        assert hashlib.sha256(blob).hexdigest() == artifact["digest"]
        if artifact["kind"] == "executable":
            assert artifact["target"] == "cpu"
            assert compilation["toolchain"]["jaxlib"] in artifact["fingerprint"]

    path = f"/v1/compilations/{compilation['id']}"
    assert server.rest.get(path).json() == compilation
    binary = server.rest.get(f"{path}/graph").content
    assert hashlib.sha256(binary).hexdigest() == compilation["graph_digest"]
    assert server.rest.get(f"{path}/graph?format=text").text.count('op: "XlaLaunch"') == 2
    assert_problem(server.rest.get(f"{path}/graph?format=svg"), 400, "INVALID_ARGUMENT", "format")


def test_without_waiting_the_answer_says_where_to_look(server):
    graph = unique(layer(3))
    response = server.post(graph, **Y, wait="false")
    assert response.status_code == 202
    finished = server.compile(graph, **Y)
    assert finished["id"] == response.json()["id"]
    assert server.rest.get(response.headers["location"]).json()["state"] == "succeeded"
    assert server.rest.delete(response.headers["location"]).json()["state"] == "succeeded"


def test_the_target_none_lowers_nothing(server):
    compilation = server.compile(layer(3), **Y, target="none")
    assert [artifact["kind"] for artifact in compilation["artifacts"]] == ["function"]


def test_a_cluster_with_unknown_shapes_is_specialized_later(server):
    compilation = server.compile(layer(5, rows=-1), **Y)
    (function,) = compilation["artifacts"]
    (cluster,) = compilation["report"]["clusters"]
    specs = [argument["spec"].replace("?", "7") for argument in cluster["arguments"]]
    request = {"function_digest": function["digest"], "specs": specs}
    first = server.rest.post("/v1/specializations", json=request).json()
    assert [slot["spec"] for slot in first["binding"]["outputs"]] == ["float32[7,5]"]
    assert [artifact["kind"] for artifact in first["artifacts"]] == ["stablehlo", "executable"]
    assert not first["cached"]
    assert server.rest.post("/v1/specializations", json=request).json() == first | {"cached": True}


@pytest.mark.parametrize(
    ("body", "query", "words"),
    [
        (b"\xff\x00garbage", {}, "GraphDef"),
        (node("a", "Neg", "absent").encode(), {}, "absent"),
        (layer(3), {"fetch": "prodcut"}, "Did you mean 'product'"),
        (layer(3), {"fetches": "y"}, "Did you mean 'fetch'"),
        (layer(3), {"policy": "fastest"}, "Unknown policy"),
        (layer(3), {"target": "tpu"}, "Unknown target"),
        (layer(3), {"feed": "x=float33[1]"}, "Unknown dtype"),
        (layer(3), {"wait": "perhaps"}, "wait"),
    ],
    ids=["garbage", "dangling", "fetch", "parameter", "policy", "target", "feed", "wait"],
)
def test_bad_input_is_a_400_that_names_the_cause(server, body, query, words):
    assert_problem(server.post(body, **query), 400, "INVALID_ARGUMENT", words)


def test_a_wrapped_body_is_refused_with_the_cure(server):
    form = server.rest.post("/v1/compilations", files={"file": layer(3)})
    assert_problem(form, 400, "INVALID_ARGUMENT", "--data-binary")
    zipped = server.rest.post(
        "/v1/compilations", content=b"x", headers={"content-encoding": "gzip"}
    )
    assert_problem(zipped, 400, "INVALID_ARGUMENT", "Content-Encoding")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "JSON"),
        (b"\xff", 400, "JSON"),
        (b"[1]", 400, "JSON"),
        (b'{"function": ""}', 400, "function"),
        (b"{}", 400, "not a digest"),
        (json.dumps({"function_digest": "0" * 64, "specs": ["[1]"]}), 400, "not a spec"),
        (json.dumps({"function_digest": "0" * 64}), 404, "not in the store"),
    ],
)
def test_a_bad_specialization_is_refused(server, body, status, words):
    response = server.rest.post("/v1/specializations", content=body)
    assert (response.status_code, words in response.json()["detail"]) == (status, True)


@pytest.mark.parametrize(
    ("method", "path", "status", "code", "words"),
    [
        ("GET", "/v1/compilations/nothing", 404, "NOT_FOUND", "'nothing'"),
        ("DELETE", f"/v1/compilations/{'0' * 64}", 404, "NOT_FOUND", "no compilation"),
        ("GET", f"/v1/compilations/{'0' * 64}/graph", 404, "NOT_FOUND", "no compilation"),
        ("GET", f"/v1/blobs/{'0' * 64}", 404, "NOT_FOUND", "not in the store"),
        ("GET", "/v1/blobs/a%0Ab", 400, "INVALID_ARGUMENT", "not a digest"),
        ("GET", "/v2", 404, "NOT_FOUND", "/docs"),
        ("PUT", "/v1/compilations", 405, "UNIMPLEMENTED", "PUT"),
    ],
)
def test_what_is_not_there_is_a_problem_document(server, method, path, status, code, words):
    assert_problem(server.rest.request(method, path), status, code, words)


def test_a_wrong_method_is_told_all_the_right_ones(server):
    assert server.rest.put("/v1/compilations/any").headers["allow"] == "GET, DELETE"


def test_a_body_declared_too_large_is_refused_before_it_is_sent(server):
    connection = http.client.HTTPConnection(server.http.removeprefix("http://"))
    connection.request("POST", "/v1/compilations", headers={"Content-Length": str(3 << 30)})
    response = connection.getresponse()
    assert response.status == 413
    assert "2,147,483,648 bytes" in json.load(response)["detail"]
    connection.close()


def test_the_docs_describe_the_answers(server):
    assert server.rest.get("/docs").is_success
    operation = server.rest.get("/openapi.json").json()["paths"]["/v1/compilations"]["post"]
    schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
    assert schema["properties"].keys() == server.compile(layer(3), **Y).keys() | {"error"}
    assert "fetch" in {parameter["name"] for parameter in operation["parameters"]}


def test_calls_are_counted_by_outcome(server):
    labels = {"protocol": "rest", "method": "GetCompilation", "code": "NOT_FOUND"}
    before = server.metric("graphkiln_requests_total", **labels)
    server.rest.get("/v1/compilations/nothing")
    assert server.metric("graphkiln_requests_total", **labels) == before + 1
