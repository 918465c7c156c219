"""What is made on demand of a stored compilation."""

from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, unique

Y = {"fetch": "y", "policy": "all"}


def detail(server, made, path, **query):
    return server.rest.get(f"/v1/compilations/{made['id']}/{path}", params=query)


def test_a_described_request_can_be_sent_again_without_its_file(server):
    made = server.compile(unique(layer(3)), **Y, label="a.pb")
    described = detail(server, made, "description").json()
    assert (described["label"], described["options"]["fetches"]) == ("a.pb", ["y"])
    digest = described["input_digest"]
    assert server.compile(b"", **Y, digest=digest)["id"] == made["id"]
    assert server.compile(b"", fetch="active", digest=digest)["report"]["fetches"] == ["active:0"]
    assert server.post(layer(3), digest=digest).status_code == 400
    assert detail(server, {"id": "0" * 64}, "description").status_code == 404


def test_passes_and_hlo_made_later_are_those_that_a_request_could_have_kept(server):
    graph = unique(layer(5))
    made = server.compile(graph, **Y)
    passes = detail(server, made, "passes").json()["passes"]
    hlo = detail(server, made, "hlo", cluster="cluster_0").text
    assert "tanh" in detail(server, made, "hlo", stage="optimized_hlo").text
    assert "'cluster_0'" in detail(server, made, "hlo", cluster="other").json()["detail"]

    kept = server.compile(graph, **Y, dump_passes="true", artifact="hlo")
    assert passes == kept["passes"]
    assert passes[-1]["after_digest"] == made["graph_digest"]
    (digest,) = (each["digest"] for each in kept["artifacts"] if each["kind"] == "hlo")
    assert hlo == server.rest.get(f"/v1/blobs/{digest}").text


def test_passes_say_when_the_input_has_been_evicted(server):
    made = server.compile(unique(layer(3)), **Y)
    digest = detail(server, made, "description").json()["input_digest"]
    server.blob_path(digest, uploaded=True).unlink()
    assert "evicted" in detail(server, made, "passes").json()["detail"]


def test_a_verdict_shows_on_the_compilation_with_stack_traces_and_without(server):
    request = pb.CompileRequest(content=unique(layer(3)), debug_info=b"\n\x08train.py")
    traced = server.stub.Compile(request).compilation
    request.ClearField("debug_info")
    bare = server.stub.Compile(request).compilation
    verdicts = [
        pb.Verdict(
            key=key * 64,
            route="plain",
            step_seconds={"plain": 1, "compiled": 2},
            build=each.toolchain.build,
            compilation_ids=[each.id],
            machine=key,
        )
        for key, each in zip("de", (traced, bare), strict=True)
    ]
    server.stub.ReportSteps(pb.ReportStepsRequest(verdicts=verdicts))
    assert traced.id != bare.id
    for each in (traced, bare):
        described = server.stub.DescribeCompilation(pb.DescribeCompilationRequest(id=each.id))
        assert list(described.verdicts) == verdicts


def test_the_apis_page_has_titles_in_words_and_the_choices(server):
    paths = server.rest.get("/openapi.json").json()["paths"]["/v1/compilations"]
    assert paths["get"]["summary"] == "List compilations"
    parameters = {each["name"]: each for each in paths["post"]["parameters"]}
    for name in ("input_format", "policy", "semantics"):
        assert parameters[name]["description"]
        assert len(parameters[name]["schema"]["enum"]) > 1
