"""A request's own passes, their dumps and their list, over each protocol."""

import json

import pytest
from click.testing import CliRunner

from graphkiln.cli.commands import graphkiln
from graphkiln.ir import protos
from graphkiln.pass_list import FORMS, PASSES
from graphkiln_client import Client
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, unique

Y = {"fetch": "y", "policy": "all", "target": "none"}
OWN = ["expand", "forward-handles", "guards", "cluster", "launch"]


def ops(graph):
    return {node.op for node in protos.GraphDef.FromString(graph).node}


def test_every_protocol_lists_the_same_passes(server):
    listed = server.rest.get("/v1/passes").json()
    by_name = {each["name"]: each for each in listed["passes"]}
    assert list(by_name) == list(PASSES)
    assert by_name["encapsulate"]["parameters"]["attribute"] == "_encapsulate"
    assert by_name["fold"]["needs"] == ["expand"]
    assert [(each["name"], each["passes"][-1]) for each in listed["forms"]] == [
        (form, form) for form in FORMS
    ]
    with Client(server.grpc, cache=False) as client:
        assert [each.name for each in client.passes().passes] == list(PASSES)
    for flags in ([], ["--server", server.grpc]):
        assert (
            json.loads(CliRunner().invoke(graphkiln, ["passes", "--json", *flags]).stdout) == listed
        )
    assert "Needs expand." in " ".join(CliRunner().invoke(graphkiln, ["passes"]).stdout.split())


def test_passes_are_timed_and_dumped_only_on_request(server):
    graph = unique(layer(3))
    plain = server.compile(graph, **Y, **{"pass": OWN})
    dumped = server.compile(graph, **Y, **{"pass": OWN}, dump_passes=True)
    assert plain["graph_digest"] == dumped["graph_digest"] == dumped["passes"][-1]["after_digest"]
    assert [each["name"] for each in plain["passes"]] == ["read", *OWN]
    assert all(each["seconds"] > 0 and not each["after_digest"] for each in plain["passes"])
    assert [each["before_digest"] for each in dumped["passes"]] == [
        "",
        *(each["after_digest"] for each in dumped["passes"][:-1]),
    ]

    def dump(compilation, path, **query):
        return server.rest.get(f"/v1/compilations/{compilation['id']}/passes/{path}", params=query)

    assert "Tanh" in ops(dump(dumped, "4/before").content) - ops(dump(dumped, "4/after").content)
    assert 'op: "XlaLaunch"' in dump(dumped, "5/after", format="text").text
    for path, status in {"0/before": 404, "6/after": 404, "-1/after": 404, "1/both": 400}.items():
        assert dump(dumped, path).status_code == status
    assert "dump_passes=true" in dump(plain, "1/after").json()["detail"]


def test_a_result_whose_dump_is_gone_is_made_again(server):
    graph = unique(layer(3, "dumped_"))
    query = {**Y, "fetch": "dumped_y", "dump_passes": True}
    first = server.compile(graph, **query)
    assert server.compile(graph, **query)["cached"]
    dump = server.blob_path(first["passes"][0]["after_digest"])
    dump.unlink()
    assert not server.compile(graph, **query)["cached"]
    assert dump.exists()


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"pass": "expnad"}, "Did you mean 'expand'"),
        ({"pass": "fold"}, "needs expand before it"),
        ({"pass": "encapsulate:reuse=maybe"}, "true or false"),
        ({"passes": "expand"}, "Did you mean 'pass'"),
        ({"dump_passes": "perhaps"}, "dump_passes"),
    ],
)
def test_bad_passes_are_refused(server, query, words):
    response = server.post(layer(3), **Y, **query)
    assert (response.status_code, words in response.json()["detail"]) == (400, True)


@pytest.mark.parametrize(
    ("form", "op"), [("launch", "XlaLaunch"), ("lazy", "_XlaRun"), ("functions", "PartitionedCall")]
)
def test_a_form_over_grpc(server, form, op):
    options = pb.CompileOptions(fetches=["y"], policy="all", targets=["none"], form=form)
    with Client(server.grpc, cache=False) as client:
        assert op in ops(client.blob(client.compile(layer(3), options).graph_digest))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_runs_its_own_list(server, form):
    forms = {each["name"]: each["passes"] for each in server.rest.get("/v1/passes").json()["forms"]}
    compilation = server.compile(layer(3), **Y, form=form)
    assert [each["name"] for each in compilation["passes"]] == ["read", *forms[form]]


def test_the_command_writes_the_dumps_and_leaves_no_old_ones(server, tmp_path):
    (tmp_path / "graph.pbtxt").write_bytes(layer(3))

    def written(*flags):
        arguments = [str(tmp_path / "graph.pbtxt"), "--server", server.grpc, "-o", str(tmp_path)]
        result = CliRunner().invoke(graphkiln, ["compile", *arguments, *flags])
        assert result.exit_code == 0, result.output
        return sorted(path.name for path in tmp_path.glob("passes/*"))

    files = ["00-read.graph.pb", "01-expand.graph.pb"]
    assert written("--pass", "expand", "--dump-passes") == [*files, "passes.json"]
    assert "Tanh" in ops((tmp_path / "passes" / files[1]).read_bytes())
    times = json.loads((tmp_path / "passes/passes.json").read_text())
    assert [each["file"] for each in times if each["seconds"]] == files
    assert written("--pass", "expand") == []
