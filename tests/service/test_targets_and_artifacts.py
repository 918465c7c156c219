import json
import subprocess

import pytest

from graphkiln.compiler.fingerprints import fingerprint
from graphkiln.compiler.gpus import GPUS
from graphkiln.compiler.targets import TARGETS
from graphkiln.errors import InvalidInput
from graphkiln.service.service import Service
from graphkiln.settings import Settings
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import FLOAT, layer, node, placeholder
from tests.service.running import COMMAND, clean_environment

Y = {"fetch": "y", "policy": "all"}
COMPILES = "graphkiln_xla_compiles_total"


def by_kind(compilation):
    return {each["kind"]: each["digest"] for each in compilation["artifacts"]}


def test_both_protocols_list_the_targets(server):
    listed = server.stub.ListTargets(pb.ListTargetsRequest()).targets
    assert [
        (each.name, each.workers, each.fingerprint)
        for each in listed
        if not each.card and not each.tensorflow
    ] == [(target, 2, fingerprint(target)) for target in TARGETS]
    over_rest = server.rest.get("/v1/targets").json()["targets"]
    assert [each["fingerprint"] for each in over_rest] == [each.fingerprint for each in listed]


def test_a_target_that_is_not_offered_is_refused_with_the_list(tmp_path):
    (tmp_path / "graph.pbtxt").write_bytes(layer(3))
    refused = subprocess.run(
        [*COMMAND, "compile", "graph.pbtxt", "--target", "cuda:sm_90", "-o", "out"],
        cwd=tmp_path,
        env=clean_environment(GRAPHKILN_TARGET="cpu, cuda:sm_80", GRAPHKILN_CACHE_DIR=tmp_path),
        capture_output=True,
        text=True,
        check=False,
    )
    assert refused.returncode == 1
    assert "the target cuda:sm_90; the choices are cpu, cuda:sm_80, none." in refused.stderr


def test_a_server_cannot_offer_what_it_cannot_compile(tmp_path):
    with pytest.raises(InvalidInput, match="Unknown target 'tpu'"):
        Service(Settings.load(cache_dir=tmp_path, target=("cpu", "tpu")))


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"artifact": "cost"}, "Did you mean 'costs'"),
        ({"gpu_description": "H100"}, "GpuTargetConfigProto"),
    ],
)
def test_bad_extras_and_descriptions_are_refused(server, query, words):
    response = server.post(layer(3), **Y, **query)
    assert response.status_code == 400
    assert words in response.json()["detail"]


def test_extras_come_with_the_executable_and_are_cached(server):
    compiles = server.metric(COMPILES)
    first = by_kind(server.compile(layer(42), **Y, artifact=["ptx", "costs"]))
    assert first.keys() == {"function", "stablehlo", "executable", "costs"}
    assert server.rest.get(f"/v1/blobs/{first['costs']}").json()["flops"] >= 2 * 42**3
    rewrites = server.metric("graphkiln_task_seconds_count", kind="rewrite")
    assert server.compile(layer(42), **Y, artifact=["costs", "ptx", "ptx"])["cached"]
    assert by_kind(server.compile(layer(42), **Y)).keys() == first.keys() - {"costs"}
    assert server.metric(COMPILES) == compiles + 1

    assert "hlo" in by_kind(server.compile(layer(42), **Y, artifact="hlo"))
    request = pb.SpecializeRequest(
        function_digest=first["function"], specs=["float32[42,42]"] * 2, artifacts=["costs", "hlo"]
    )
    kinds = [each.kind for each in server.stub.Specialize(request).artifacts]
    assert kinds == ["stablehlo", "executable", "hlo", "costs"]
    assert server.metric(COMPILES) == compiles + 2
    assert server.metric("graphkiln_task_seconds_count", kind="rewrite") == rewrites

    server.blob_path(first["costs"]).unlink()
    assert not server.compile(layer(42), **Y, artifact=["ptx", "costs"])["cached"]
    assert server.blob_path(first["costs"]).exists()


def test_the_command_writes_the_extras_of_a_described_gpu(server, tmp_path):
    card = GPUS["cuda:sm_86"].target_config().replace("NVIDIA A10", "NVIDIA A40")
    (tmp_path / "card.txtpb").write_text(card)
    (tmp_path / "graph.pbtxt").write_bytes(layer(43))
    extras = ("hlo", "optimized_hlo", "ptx", "costs")
    command = [*COMMAND, "compile", "graph.pbtxt", "--fetch=y", "--policy=all", "-o", "out"]
    command += ["--server", server.grpc, "--target=cuda:sm_86", "--gpu-description=card.txtpb"]
    subprocess.run([*command, *(f"--artifact={kind}" for kind in extras)], cwd=tmp_path, check=True)

    def written(suffix):
        (path,) = (tmp_path / "out/artifacts").glob(f"*.cuda_sm_86.{suffix}")
        return path.read_text()

    assert ".target sm_86" in written("ptx")
    assert "fusion(" in written("optimized_hlo.txt")
    assert "dot(" in written("hlo.txt")
    assert json.loads(written("costs.json"))["argument_bytes"] == 2 * 4 * 43**2
    same = server.compile(
        layer(43), **Y, target="cuda:sm_86", artifact=extras, gpu_description=card
    )
    assert same["cached"]
    assert "A40" in same["artifacts"][-1]["fingerprint"]


def test_a_placed_cluster_is_compiled_only_for_its_kind_of_device(server):
    graph = placeholder("x", 3, 3)
    for name, device in {"on_cpu": "/cpu:0", "on_gpu": "/gpu:0"}.items():
        graph += node(name, "MatMul", "x", "x", attrs=f'{FLOAT} device: "{device}"')
    compilation = server.compile(graph, policy="all", target=["cpu", "cuda:sm_80"])
    nodes = {each["name"]: each["nodes"] for each in compilation["report"]["clusters"]}
    executables = [each for each in compilation["artifacts"] if each["kind"] == "executable"]
    assert not compilation["failures"]
    assert sorted((nodes[each["cluster"]], each["target"]) for each in executables) == [
        (["on_cpu"], "cpu"),
        (["on_gpu"], "cuda:sm_80"),
    ]
