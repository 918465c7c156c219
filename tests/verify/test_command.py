"""`graphkiln verify` on real rewrites, from a running server."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

from graphkiln.cli.commands import graphkiln
from tests.service.running import COMMAND, clean_environment

v1 = tf.compat.v1


@pytest.fixture
def verify(server):
    def run(*arguments):
        options = ["--policy", "all", "--server", server.grpc]
        command = ["verify", *map(str, arguments), *options]
        return CliRunner().invoke(graphkiln, command, catch_exceptions=False)

    return run


@pytest.fixture
def checked_graph(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2, 2], "x")
        tf.tanh(tf.debugging.check_numerics(x @ x, "square") @ x, "y")
    (tmp_path / "graph.pbtxt").write_text(str(graph.as_graph_def()))
    return tmp_path / "graph.pbtxt"


def test_it_needs_no_server(checked_graph, tmp_path):
    done = subprocess.run(
        [*COMMAND, "verify", checked_graph, "--fetch", "y", "--policy", "all"],
        env=clean_environment(GRAPHKILN_CACHE_DIR=tmp_path / "cache"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("same          y:0\nThe rewrite agrees with the original.")
    assert "Clusters: 0" not in done.stdout


def test_a_check_that_xla_drops_is_a_mismatch(verify, checked_graph, tmp_path):
    np.savez(tmp_path / "inputs.npz", x=np.full((2, 2), np.inf))
    request = [checked_graph, "--fetch", "y", "--inputs", tmp_path / "inputs.npz"]

    dropped = verify(*request, "--semantics", "xla")
    assert dropped.exit_code == 1
    assert "MISMATCH      y:0: step 1: the original raises InvalidArgumentError" in dropped.stdout

    kept = verify(*request)
    assert kept.exit_code == 3
    assert "same error    y:0: InvalidArgumentError" in kept.stdout
    assert "Could not compare" in kept.stdout


def test_a_file_of_inputs_that_is_no_archive_is_refused(verify, checked_graph):
    result = verify(checked_graph, "--inputs", checked_graph)
    assert result.exit_code == 1
    assert "as an .npz file of arrays: it is not a zip archive" in result.stderr


def test_a_saved_model_gets_its_checkpoint_and_its_assets(verify, tmp_path):
    (tmp_path / "words.txt").write_text("clay\nglaze\n")
    model = tf.Module()
    lines = tf.lookup.TextFileIndex
    model.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        ),
        -1,
    )
    model.weights = tf.Variable([[42.0, 1.0], [2.0, 3.0]])

    @tf.function(input_signature=[tf.TensorSpec([2], tf.string, "words")], autograph=False)
    def serve(words):
        # It raises unless the table has its words and the variable its saved value.
        with tf.control_dependencies([tf.debugging.assert_equal(model.weights[0, 0], 42.0)]):
            return tf.gather(model.weights, model.table.lookup(words)) @ model.weights

    tf.saved_model.save(model, tmp_path / "model", signatures=serve)
    (tmp_path / "words.txt").unlink()
    np.savez(tmp_path / "inputs.npz", serving_default_words=["glaze", "clay"])
    files = sorted(tmp_path.rglob("*"))

    result = verify(tmp_path / "model", "--inputs", tmp_path / "inputs.npz")
    assert result.exit_code == 0, result.stdout
    assert "Variables start from the model's checkpoint." in result.stdout
    assert sorted(tmp_path.rglob("*")) == files


def test_a_meta_graph_trains_and_its_saver_is_not_run(verify, tmp_path, monkeypatch):
    with tf.Graph().as_default():
        weights = v1.get_variable("w", [4, 4], use_resource=True)
        loss = tf.reduce_mean(tf.tanh(v1.placeholder(tf.float32, [8, 4], "x") @ weights) ** 2)
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
        v1.global_variables_initializer()
        v1.train.Saver().export_meta_graph(str(tmp_path / "train.meta"))
    monkeypatch.chdir(tmp_path)

    result = verify("train.meta")
    assert result.exit_code == 0, result.stdout
    assert "same          variable w/Momentum, after 3 steps\n" in result.stdout
    assert "it needs the SaveV2 op 'save/SaveV2'" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["train.meta"]


def test_a_function_with_a_variable(verify, tmp_path):
    weights = tf.Variable(tf.ones([4, 4]))

    @tf.function(autograph=False)
    def step(x):
        weights.assign_sub(0.1 * tf.matmul(x, tf.tanh(x @ weights), transpose_a=True))
        return x @ weights

    function = step.get_concrete_function(tf.TensorSpec([None, 4])).function_def
    path = tmp_path / "step.function_def.pb"
    path.write_bytes(function.SerializeToString())

    result = verify(path, "--arg", "float32[?,4]", "--arg", "resource:float32[4,4]")
    assert result.exit_code == 0, result.stdout
    assert "same          function/result:0\nsame          variable " in result.stdout


def test_help_does_not_load_tensorflow():
    program = "import sys, graphkiln.cli.verify; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.fixture
def graph_with_host_work(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2, 2], "x")
        with graph._attr_scope({"_xla_outside_compilation": v1.AttrValue(s=b"host")}):
            middle = tf.sin(x)
        text = tf.strings.as_string(tf.tanh(middle @ x), precision=9)
        tf.tanh(tf.strings.to_number(text) @ x, "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return tmp_path / "graph.pb"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--form host-compute", "The reference runner made"),
        ("--form lazy", "both compiled and through their fallback calls"),
        ("--form functions", "Clusters: 2"),
        (
            "--pass mark-for-compilation:min_size=1 --pass encapsulate-clusters --pass lazy",
            "fallback calls",
        ),
    ],
)
def test_every_form_is_verified(verify, graph_with_host_work, options, said):
    result = verify(graph_with_host_work, "--fetch", "y", *options.split())
    assert result.exit_code == 0, result.output
    assert said in result.stdout


@pytest.mark.parametrize("form", ["host-compute", "lazy"])
def test_a_function_with_host_work_is_verified(verify, tmp_path, form):
    weights = tf.Variable(tf.ones([4, 4]))

    @tf.function(autograph=False)
    def step(x):
        text = tf.strings.as_string(tf.tanh(x @ weights), precision=9)
        weights.assign_sub(0.1 * tf.strings.to_number(text) @ x)

    path = tmp_path / "step.function_def.pb"
    path.write_bytes(step.get_concrete_function(tf.ones([4, 4])).function_def.SerializeToString())
    result = verify(path, "--arg", "float32[4,4]", "--arg", "resource:float32[4,4]", "--form", form)
    assert result.exit_code == 0, result.output
    assert ("host transfers" if form == "host-compute" else "fallback calls") in result.stdout
