import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import graphkiln
from graphkiln.cli.compile import artifact_file_name
from graphkiln.cli.request import input_format_of
from graphkiln_client.v1 import kiln_pb2
from tests.service.graphs import layer, two_clusters, unique
from tests.service.running import COMMAND, clean_environment

Y = ["--fetch", "y", "--policy", "all"]


@pytest.fixture
def command(tmp_path):
    def run(*arguments, graph=b"", **variables):
        (tmp_path / "my gräph.pbtxt").write_bytes(graph)
        environment = clean_environment(XDG_CACHE_HOME=tmp_path / "cache", **variables)
        return subprocess.run(
            [*COMMAND, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


@pytest.fixture
def compile_graph(command):
    return lambda graph, *flags: command("compile", "my gräph.pbtxt", *flags, graph=graph)


def test_with_or_without_a_server_the_files_are_the_same(server, compile_graph, tmp_path):
    graph = unique(two_clusters(3))
    flags = ["--fetch", "z", "--policy", "all"]
    local = compile_graph(graph, *flags, "-o", "local")
    assert "2 clusters, 2 on the host, 2 executables" in local.stdout, local.stderr
    assert "from the cache" in compile_graph(graph, *flags, "-o", "local").stdout
    remote = compile_graph(graph, *flags, "--server", server.grpc, "-o", "remote")
    assert remote.returncode == 0, remote.stderr

    for name in ("graph.pb", "report.json"):
        assert (tmp_path / "local" / name).read_bytes() == (tmp_path / "remote" / name).read_bytes()
    report = json.loads((tmp_path / "local/report.json").read_text())
    assert report == server.compile(graph, fetch="z", policy="all")["report"]
    expected = {
        cluster["name"] + suffix
        for cluster in report["clusters"]
        for suffix in (".function.pb", ".stablehlo.mlir", ".cpu.executable")
    }
    for side in ("local", "remote"):
        assert {path.name for path in (tmp_path / side / "artifacts").iterdir()} == expected


def test_a_missing_shape_is_named_and_no_old_executable_stays(server, compile_graph, tmp_path):
    flags = [*Y, "--server", server.grpc, "-o", "out"]
    compile_graph(layer(3, rows=-1), *flags, "--feed", "x=float32[2,3]")
    assert len(list(tmp_path.glob("out/artifacts/*.executable"))) == 1
    result = compile_graph(layer(3, rows=-1), *flags)
    assert (result.returncode, "--feed 'x:0=float32[?," in result.stderr) == (0, True)
    assert not list(tmp_path.glob("out/artifacts/*.executable"))


def test_an_input_in_the_place_of_the_result_is_kept(server, command, tmp_path):
    (tmp_path / "graph.pb").write_bytes(layer(3))
    done = command("compile", "graph.pb", *Y, "--server", server.grpc, "-o", ".")
    (kept,) = tmp_path.glob("graph.input-*.pb")
    assert kept.name in done.stderr
    assert kept.read_bytes() == layer(3)
    assert b"XlaLaunch" in (tmp_path / "graph.pb").read_bytes()


def test_a_bad_graph_is_one_line_of_error(server, compile_graph, tmp_path):
    result = compile_graph(layer(3), "--fetch", "prodcut", "--server", server.grpc, "-o", "out")
    assert result.returncode == 1
    assert "Did you mean 'product'" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_server_that_is_down_is_named(compile_graph):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = compile_graph(layer(3), "--server", address, "-o", "out")
    assert f"Error: The gRPC server at '{address}' is unavailable" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        (["compile", ".", "-o", "out"], {}, "has no saved_model.pb"),
        (["compile", "my gräph.pbtxt", "--target", "gpu", "-o", "out"], {}, "Unknown target"),
        (["serve", "--workers", "0"], {}, "'0' for --workers"),
        (["serve"], {"GRAPHKILN_CACHE_SIZE": "lots"}, "GRAPHKILN_CACHE_SIZE"),
    ],
)
def test_a_bad_argument_is_named(command, arguments, variables, words):
    result = command(*arguments, **variables)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert words in result.stderr


def test_without_the_server_extra_the_command_says_what_to_install():
    source = Path(graphkiln.__file__).parents[1]
    without_packages = [sys.executable, "-S", "-m", "graphkiln", "serve"]
    client = {"PYTHONPATH": str(source.parent / "clients/python")}
    result = subprocess.run(
        without_packages, cwd=source, env=client, capture_output=True, text=True
    )
    assert (result.returncode, "graphkiln[server]" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("name", "input_format"),
    [
        ("saved_model.pb", "saved_model"),
        ("mnist.saved_model.pbtxt", "saved_model"),
        ("model.ckpt-100.meta", "meta_graph"),
        ("step.function_def.json", "function_def"),
        ("step.function_def.pb.gz", "function_def"),
        ("metadata.pb", ""),
        ("saved_model (1).pb", ""),
        ("graph", ""),
    ],
)
def test_a_files_name_tells_its_format(name, input_format):
    assert input_format_of(Path(name)) == input_format


def test_a_clusters_name_cannot_leave_the_directory_or_collide():
    clusters = ["a/b", "a_b", "../../x", "n" * 999, "n" * 998]
    names = [
        artifact_file_name(kiln_pb2.Artifact(cluster=each, kind="executable", target="cuda:sm_90"))
        for each in clusters
    ]
    assert len(set(names)) == len(clusters)
    assert all(Path(name).name == name and len(name) < 255 for name in names)
    assert names[1] == "a_b.cuda_sm_90.executable"
