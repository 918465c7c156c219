import subprocess

import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.service.running import COMMAND, clean_environment
from tests.support.sampling import only_in_full


def contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


@pytest.fixture
def model(tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(tf.eye(2))
    module.f = tf.function(lambda x: tf.tanh(x @ module.weights), [tf.TensorSpec([2, 2])])
    tf.saved_model.save(module, str(tmp_path / "model"))
    (tmp_path / "model/assets.extra").mkdir()
    (tmp_path / "model/assets.extra/warmup").write_text("kept")
    return tmp_path / "model"


@only_in_full("the same comparison for `compile`")
def test_without_a_server_the_model_is_the_same_and_the_input_stays(model, rewrite, tmp_path):
    before = contents(model)
    (tmp_path / "local").mkdir()
    done = subprocess.run(
        [*COMMAND, "rewrite-model", model, "--policy", "all", "-o", tmp_path / "local"],
        env=clean_environment(XDG_CACHE_HOME=tmp_path / "cache", GRAPHKILN_WORKERS=1),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "f: 2 ops in 1 cluster, 0 on the host." in done.stdout
    local, remote = contents(tmp_path / "local"), contents(rewrite(model)[0])
    assert local["saved_model.pb"] == remote["saved_model.pb"]
    assert local.keys() == before.keys()
    changed = {name for name in before if local[name] != before[name]}
    assert changed == {"saved_model.pb", "fingerprint.pb"}
    assert contents(model) == before


@pytest.mark.parametrize(
    ("source", "output", "words"),
    [
        ("model", "model", "outside the model"),
        ("model", "model/new", "outside the model"),
        ("model", ".", "not an empty folder"),
        ("model/variables", "new", "has no saved_model.pb"),
    ],
)
def test_a_wrong_directory_is_named(model, command, tmp_path, source, output, words):
    before = contents(tmp_path)
    result = command(tmp_path / source, "-o", tmp_path / output)
    assert (result.exit_code, words in result.output) == (1, True)
    assert contents(tmp_path) == before


def truncate(model):
    (model / "saved_model.pb").write_bytes((model / "saved_model.pb").read_bytes()[:200])


def break_an_edge(model):
    proto = saved_model_pb2.SavedModel.FromString((model / "saved_model.pb").read_bytes())
    for function in proto.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            if node.op == "Tanh":
                node.input[0] = "nowhere:z:0"
    (model / "saved_model.pb").write_bytes(proto.SerializeToString())


def lose_an_asset(model):
    (model / "assets/words.txt").symlink_to(model / "gone")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (truncate, "not a SavedModel"),
        (break_an_edge, "Cannot rewrite f."),
        (lose_an_asset, "words.txt"),
    ],
)
def test_a_failure_leaves_no_output(model, command, tmp_path, damage, words):
    damage(model)
    result = command(model, "-o", tmp_path / "new")
    assert (result.exit_code, words in result.output) == (1, True), result.output
    assert list(tmp_path.iterdir()) == [model]
