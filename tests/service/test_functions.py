"""Inspecting and extracting a function, over each protocol."""

import asyncio
import json
import subprocess

import pytest
from click.testing import CliRunner

from graphkiln.cli.commands import graphkiln
from graphkiln.inspection.stages import OPTIMIZED, STAGES
from graphkiln.ir import protos
from graphkiln_client import AsyncClient, Client, KilnError
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer, unique
from tests.service.running import COMMAND, clean_environment

LIBRARY = b"""library {
  function {
    signature {
      name: "flat" input_arg { name: "x" type: DT_FLOAT } input_arg { name: "s" type: DT_INT32 }
      output_arg { name: "y" type: DT_FLOAT }
    }
    node_def { name: "r" op: "Reshape" input: "x" input: "s" attr { key: "T" value { type: 1 } } }
    ret { key: "y" value: "r:output:0" }
  }
  function {
    signature { name: "spell" input_arg { name: "x" type: DT_FLOAT } control_output: "done" }
    node_def { name: "text" op: "AsString" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
    control_ret { key: "done" value: "text" }
  }
}
"""
ARGS = ["float32[2,3]", "int32[1]"]
FLAT = {"function": "flat", "arg": ARGS}


def inspect(server, graph=LIBRARY, **query):
    return server.rest.post("/v1/inspections", content=graph, params=query)


def test_every_stage_over_rest_and_from_the_cache(server):
    graph, query = unique(LIBRARY), {**FLAT, "constant": "1=[6]", "stage": STAGES}
    first = inspect(server, graph, **query).json()
    assert (first["constant_indices"], first["plain_indices"]) == ([1], [0])
    assert [(each["kind"], each["target"]) for each in first["artifacts"]] == [
        (stage, "cpu" if stage in OPTIMIZED else "") for stage in STAGES
    ]
    digests = {each["kind"]: each["digest"] for each in first["artifacts"]}
    assert "->f32[6]" in server.rest.get(f"/v1/blobs/{digests['optimized_hlo']}").text
    tasks = server.metric("graphkiln_task_seconds_count")
    assert not first["cached"]
    assert inspect(server, graph, **query).json() == first | {"cached": True}
    assert server.metric("graphkiln_task_seconds_count") == tasks
    for stage in ("tf_mlir", "hlo"):
        server.blob_path(digests[stage]).unlink()
        assert not inspect(server, graph, **query).json()["cached"]
        assert server.blob_path(digests[stage]).exists()


def test_the_client_gets_each_constants_and_each_targets_own_ir(server):
    graph = unique(LIBRARY)
    options = pb.CompileOptions(function="flat", args=["float32[2,3]", "int32[2]"])
    with Client(server.grpc, cache=False) as client:

        def optimized(constant):
            answer = client.inspect(graph, options, constants=[constant], stages=["optimized_hlo"])
            return client.blob(answer.artifacts[0].digest)

        assert b"->f32[3,2]" in optimized("1=[3,2]")
        on_cpu = optimized("1=[1,6]")
        assert b"->f32[1,6]" in on_cpu
        options.targets.append("cuda:sm_80")
        assert optimized("1=[1,6]") != on_cpu


def test_the_async_client_extracts_a_subgraph_and_inspects_it(server):
    async def work():
        async with AsyncClient(server.grpc, cache=False) as client:
            graph, options = unique(layer(3)), pb.CompileOptions(fetches=["active"])
            made = await client.extract(graph, options, name="dense")
            assert (made.feeds, made.fetches, made.cached) == (["x:0", "w:0"], ["active:0"], False)
            assert (await client.extract(graph, options, name="dense")).cached
            library = await client.blob(made.library_digest)
            answer = await client.inspect(
                library, pb.CompileOptions(input_format="function_library")
            )
            assert (answer.function, answer.compilable) == ("dense", True)
            assert [each.spec for each in answer.binding.outputs] == ["float32[3,3]"]
            assert (await client.passes()).forms

    asyncio.run(work())


def test_a_missing_function_is_not_found(server):
    for route in ("/v1/inspections", "/v1/extractions"):
        response = server.rest.post(route, content=LIBRARY, params={"function": "flatt"})
        assert response.status_code == 404
        assert "Did you mean 'flat'" in response.json()["detail"]
    with (
        Client(server.grpc, cache=False) as client,
        pytest.raises(KilnError, match="flat") as raised,
    ):
        client.extract(unique(LIBRARY), pb.CompileOptions(function="flatt"))
    assert raised.value.code == "NOT_FOUND"
    assert server.post(LIBRARY, function="flatt").status_code == 400


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({}, "Name the function"),
        ({**FLAT, "stage": "hlo"}, "needs a value for argument 1"),
        ({**FLAT, "stage": "stablehlo_bytes"}, "Unknown stage"),
        ({**FLAT, "constant": "1=[6]", "stage": "hlo", "target": "none"}, "needs a target"),
        ({**FLAT, "target": ["cpu", "cuda:sm_80"]}, "one target at a time"),
        ({**FLAT, "fetch": "y"}, "Unknown query parameter 'fetch'"),
        ({"function": "flat", "arg": ARGS[0]}, "has 2 arguments"),
        ({"function": "spell", "arg": ARGS[0], "stage": "hlo"}, "'text' (AsString)"),
    ],
)
def test_bad_inspections(server, query, words):
    response = inspect(server, **query)
    assert response.status_code == 400
    assert words in response.json()["detail"]


def test_an_option_that_would_be_ignored_is_refused(server):
    with Client(server.grpc, cache=False) as client:
        for ask in (client.inspect, client.extract):
            with pytest.raises(KilnError, match="`form` does not apply"):
                ask(LIBRARY, pb.CompileOptions(function="flat", form="lazy"))


def test_the_commands_with_a_server(server, tmp_path):
    (tmp_path / "graph.pbtxt").write_bytes(LIBRARY + layer(3))

    def run(command, *flags):
        arguments = [command, str(tmp_path / "graph.pbtxt"), "--server", server.grpc, *flags]
        return CliRunner().invoke(graphkiln, arguments)

    flat = ["--function", "flat", "--arg", ARGS[0], "--arg", ARGS[1]]
    assert "1 s: int32[1], constant" in run("inspect", *flat, "--check").stdout
    assert json.loads(run("inspect", *flat, "--json").stdout)["constant_indices"] == [1]
    hlo = [*flat, "--constant", "1=[6]", "--stage", "hlo"]
    assert run("inspect", *hlo).stdout.startswith("HloModule")
    assert run("inspect", *hlo, "--stage", "stablehlo").exit_code == 2
    refused = run("inspect", "--function", "spell", "--check")
    assert (refused.exit_code, "text (AsString)" in refused.stdout) == (1, True)

    made = run("extract", "--feed", "product", "--fetch", "y", "-o", str(tmp_path))
    assert "subgraph(product:0, x:0) -> (y:0)" in made.stdout
    function = protos.FunctionDef.FromString((tmp_path / "function_def.pb").read_bytes())
    assert {node.op for node in function.node_def} == {"Tanh", "AddV2"}


def test_the_commands_without_a_server(server, tmp_path):
    """They share the server's cache, so that no worker has to start."""
    (tmp_path / "graph.pbtxt").write_bytes(LIBRARY)
    query = {**FLAT, "constant": "1=[6]", "stage": "hlo"}
    digest = inspect(server, **query).json()["artifacts"][0]["digest"]
    made = server.rest.post("/v1/extractions?function=flat", content=LIBRARY).json()
    flags = ["--arg", ARGS[0], "--arg", ARGS[1], "--constant", "1=[6]", "--stage", "hlo"]
    for command in (["inspect", *flags], ["extract"]):
        subprocess.run(
            [*COMMAND, *command, "graph.pbtxt", "--function", "flat", "-o", "out"],
            cwd=tmp_path,
            env=clean_environment(GRAPHKILN_CACHE_DIR=server.cache_dir),
            check=True,
        )
    for name, blob in {"hlo.txt": digest, "function_library.pb": made["library_digest"]}.items():
        assert (tmp_path / "out" / name).read_bytes() == server.blob_path(blob).read_bytes()
