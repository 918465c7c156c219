"""`graphkiln explain`."""

import json
import re
from pathlib import Path

import pytest
import tensorflow as tf
from click.testing import CliRunner

from graphkiln.cli.commands import graphkiln

GRAPH = Path(__file__).parents[2] / "examples/graph.pbtxt"
"""Two of its three ops compile."""


def run(*arguments):
    return CliRunner().invoke(graphkiln, ["explain", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def explain(server):
    return lambda *arguments: run(*arguments, "--server", server.grpc)


def test_a_server_lists_it_by_name_and_is_not_needed(explain, server, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("GRAPHKILN_WORKERS", "1")
    remote = explain(GRAPH, "--target", "none")
    assert "66.6% of ops (2 of 3)" in remote.stdout
    assert "numbers (StringToNumber)" in remote.stdout
    listed = server.rest.get("/v1/compilations").json()["compilations"]
    assert "graph.pbtxt" in [each["label"] for each in listed]
    assert run(GRAPH, "--target", "none").stdout == remote.stdout


@pytest.mark.parametrize(
    ("least", "status"),
    [("0", 0), ("0.9%", 0), ("1", 0), ("66.66", 0), ("66.67", 3), ("90", 3), ("90%", 3)],
)
def test_too_small_a_share_fails_and_is_still_reported(explain, least, status):
    result = explain(GRAPH, "--json", "--fail-under", least)
    assert result.exit_code == status
    assert ("2 of 3 ops are compiled" in result.stderr) == bool(status)
    assert json.loads(result.stdout)["ops"]["percent"] == pytest.approx(200 / 3)


def test_an_exact_share_passes(explain):
    assert explain(GRAPH, "--feed", "numbers=float32[4,2]", "--fail-under", "100").exit_code == 0


@pytest.mark.parametrize("least", ["nan", "inf", "-1", "101", "", "90%%", "0.9", "1.0"])
def test_what_is_no_clear_percentage_is_refused(least):
    result = run(GRAPH, "--fail-under", least)
    assert result.exit_code == 2
    assert {"0.9": "90% or 0.9%", "1.0": "100% or 1.0%"}.get(least, "0 to 100") in result.stderr


def test_a_graph_with_no_work_does_not_pass_for_compiled(explain):
    result = explain(GRAPH, "--fetch", "weights", "--json", "--fail-under", "50")
    assert (result.exit_code, json.loads(result.stdout)["ops"]["percent"]) == (3, None)


def test_bad_input_has_another_status(explain):
    result = explain(GRAPH, "--fetch", "score", "--fail-under", "90")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Did you mean 'scores'" in result.stderr


def test_the_page_is_one_file_with_the_passes_and_the_ir(explain, tmp_path):
    result = explain(GRAPH, "--html", tmp_path / "new/page.html", "--json", "--fail-under", "90")
    assert (result.exit_code, len(json.loads(result.stdout)["groups"])) == (3, 1)
    page = (tmp_path / "new/page.html").read_text(encoding="utf-8")
    embedded = json.loads(re.search('id="embedded">(.*?)</script>', page)[1])
    compilation = embedded["compilation"]
    assert embedded["label"] == "graph.pbtxt"
    assert {"stablehlo", "optimized_hlo"} <= {each["kind"] for each in compilation["artifacts"]}
    assert {each["drawing_digest"] for each in compilation["passes"]} <= set(embedded["blobs"])


def test_the_page_never_replaces_the_input(tmp_path):
    (graph := tmp_path / "graph.pbtxt").write_bytes(GRAPH.read_bytes())
    assert (run(graph, "--html", graph).exit_code, graph.read_bytes()) == (2, GRAPH.read_bytes())


def test_a_saved_models_traces_give_source_lines(explain, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([2, 2])])
    def serve(x):
        return tf.strings.as_string(x @ x)

    options = tf.saved_model.SaveOptions(save_debug_info=True)
    tf.saved_model.save(tf.Module(), tmp_path, serve.get_concrete_function(), options)
    traces = tmp_path / "debug/saved_model_debug_info.pb"
    content = traces.read_bytes()
    traces.unlink()
    assert "save the graph with its stack traces" in explain(tmp_path).stdout
    traces.write_bytes(content)
    assert "| return tf.strings.as_string(x @ x)" in explain(tmp_path).stdout
    traces.write_bytes(content[:-1])
    assert "saved_model_debug_info.pb' is not a GraphDebugInfo" in explain(tmp_path).stderr
