"""REST, gRPC and each command take packed files, and say first what a result lacks."""

import gzip
import shutil

import pytest
import tensorflow as tf
from click.testing import CliRunner

from graphkiln.cli.commands import graphkiln
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import counter_step
from tests.uploads.files import GRAPH, MODEL, tarred, zipped

ZIP = zipped({"m/1/saved_model.pb": MODEL})


@pytest.fixture
def run(server):
    def invoke(*arguments):
        listed = [*map(str, arguments), "--server", server.grpc]
        return CliRunner().invoke(graphkiln, listed, catch_exceptions=False)

    return invoke


def test_a_bare_archive_leads_to_an_executable(server):
    bare = server.compile(ZIP)
    assert next(iter(bare)) == "warning"
    assert bare["warning"].endswith("in place of each ?: x:0=float32[?,4].")
    assert server.rest.get(f"/v1/compilations/{bare['id']}").json()["warning"] == bare["warning"]
    filled = server.compile(ZIP, feed="rows = float32[4, 4]")
    assert "executable" in {each["kind"] for each in filled["artifacts"]}
    assert filled["warning"] == server.compile(ZIP, target="none")["warning"] == ""


def test_grpc_gives_a_packed_file_the_plain_ones_result(server):
    plain, packed = (
        server.stub.Compile(pb.CompileRequest(content=each)).compilation
        for each in (MODEL, tarred({"saved_model.pb": MODEL}, "gz"))
    )
    assert (packed.graph_digest, packed.report) == (plain.graph_digest, plain.report)
    assert "x:0=float32[?,4]" in packed.warning


def test_a_bomb_is_too_large(server):
    assert server.post(gzip.compress(bytes(1 << 20)) * 70).status_code == 413


def test_a_function_is_inspected_with_no_format(server):
    answer = server.rest.post("/v1/inspections", content=zipped({"step": counter_step()}))
    assert answer.json()["function"] == "step"


def test_the_commands_say_first_what_to_give(run, tmp_path):
    (file := tmp_path / "saved_model (1).pb").write_bytes(MODEL)
    for arguments in (("compile", file, "-o", tmp_path), ("explain", file)):
        first, second, *_ = run(*arguments).output.splitlines()
        assert first.startswith("Warning: 1 of 1 cluster has no executable")
        assert second == "As flags: --feed 'x:0=float32[?,4]'"


def test_inspect_and_extract_take_gzipped_files(run, tmp_path):
    (graph := tmp_path / "graph.pb.gz").write_bytes(gzip.compress(GRAPH))
    assert "subgraph(x:0, w:0) -> (y:0)" in run("extract", graph, "-o", tmp_path).output
    (function := tmp_path / "a.function_def.pbtxt.gz").write_bytes(gzip.compress(counter_step()))
    assert "step takes 3 arguments" in run("inspect", function).output


def test_verify_and_rewrite_model_get_an_archives_variables(run, tmp_path):
    module = tf.Module()
    module.weights = tf.Variable([[1.0, 2.0], [3.0, 4.0]])
    module.f = tf.function(lambda x: tf.nn.relu(x @ module.weights), [tf.TensorSpec([2, 2])])
    tf.saved_model.save(module, str(tmp_path / "m/1"), module.f.get_concrete_function())
    packed = shutil.make_archive(tmp_path / "m", "gztar", tmp_path, "m")
    shutil.rmtree(tmp_path / "m")

    verified = run("verify", packed, "--policy", "all")
    assert (verified.exit_code, "from the model's checkpoint" in verified.output) == (0, True)
    assert run("rewrite-model", packed, "--policy", "all", "-o", tmp_path / "new").exit_code == 0
    loaded = tf.saved_model.load(str(tmp_path / "new"))
    assert loaded.f(tf.eye(2)).numpy().tolist() == [[1, 2], [3, 4]]

    lone = run("rewrite-model", tmp_path / "new/saved_model.pb", "-o", tmp_path / "again")
    assert (lone.exit_code, "variables come too" in lone.output) == (1, True)


def test_a_directory_of_versions_is_read_if_it_has_one(run, tmp_path):
    for version, words in (("1", "Compiled:"), ("2", "2 SavedModels: '1', '2'")):
        (tmp_path / version).mkdir()
        (tmp_path / version / "saved_model.pb").write_bytes(MODEL)
        assert words in run("explain", tmp_path).output
