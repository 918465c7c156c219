import numpy as np
import pytest
import tensorflow as tf

from tests.saved_model.running import assert_same, assert_same_signature, served, tf1

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def dataflow_control():
    tf1.disable_control_flow_v2()
    yield
    tf1.enable_control_flow_v2()


def save(directory, build, as_text=False):
    """`build` returns each signature's inputs and outputs. A second graph has the tag `other`."""
    with tf.Graph().as_default(), tf1.Session() as session:
        signatures = {
            key: tf1.saved_model.predict_signature_def(*tensors) for key, tensors in build().items()
        }
        session.run(tf1.global_variables_initializer())
        common = {
            "signature_def_map": signatures,
            "assets_collection": tf1.get_collection(tf1.GraphKeys.ASSET_FILEPATHS),
            "main_op": tf1.tables_initializer(),
            "strip_default_attrs": True,
        }
        builder = tf1.saved_model.Builder(str(directory))
        builder.add_meta_graph_and_variables(session, ["serve"], **common)
        builder.add_meta_graph(["other"], signatures)
        builder.save(as_text)
    return directory


@pytest.mark.parametrize("use_resource", [False, True])
def test_variables_tables_and_assets(rewrite, tmp_path, use_resource):
    (tmp_path / "words.txt").write_text("a\nb\nc\n")

    def build():
        lines = tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1
        )
        table = tf1.lookup.StaticHashTable(lines, 0)
        embedding, weights = (tf1.Variable(v, use_resource=use_resource) for v in (X, X.T @ X))
        words = tf1.placeholder(tf.string, [None])
        hidden = tf.tanh(tf.gather(embedding, table.lookup(words)))
        scores = tf.nn.softmax(hidden @ weights)
        return {
            "tag": ({"words": words}, {"scores": scores, "echo": words}),
            "from_the_middle": ({"hidden": hidden}, {"scores": scores}),
        }

    model = save(tmp_path / "model", build, as_text=use_resource)
    (tmp_path / "words.txt").unlink()
    output, _ = rewrite(model)
    assert not (output / "saved_model.pbtxt").exists()
    assert_same_signature(model, output, "tag", {"words": [b"c", b"z"]}, {"words": [b"b"]})
    assert_same_signature(model, output, "from_the_middle", {"hidden": X})


def test_loops_branches_and_every_graph_of_the_model(rewrite, tmp_path, dataflow_control):
    def build():
        x, weights = tf1.placeholder(tf.float32, [3, 4]), tf1.Variable(X.T @ X)
        _, y = tf.while_loop(
            lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y @ weights) + 0.1), (0, x)
        )
        y = tf.cond(x[0, 0] > 0, lambda: tf.exp(y) * 2, lambda: tf.sin(y) - 1)
        return {"loop": ({"x": x}, {"y": y})}

    model = save(tmp_path / "model", build)
    output, _ = rewrite(model)
    assert_same_signature(model, output, "loop", {"x": X}, {"x": -X})
    with served(model, ["other"]) as call:
        expected, _ = call("loop", x=X)
    with served(output, ["other"]) as call:
        actual, ops = call("loop", x=X)
    assert {"XlaLaunch", "Enter"} <= ops
    assert_same(actual, expected)


def test_optional_inputs_and_sparse_outputs(rewrite, tmp_path):
    def build():
        x, scale = tf1.placeholder(tf.float32, [3, 4]), tf1.placeholder_with_default(2.0, [])
        y = tf.nn.relu(x @ tf1.Variable(X.T) * scale)
        return {"sparse": ({"x": x, "scale": scale}, {"y": tf.sparse.from_dense(y)})}

    model = save(tmp_path / "model", build)
    output, _ = rewrite(model)
    for inputs in ({"x": X}, {"x": X, "scale": -1.0}):
        with served(model) as call:
            expected, _ = call("sparse", **inputs)
        with served(output) as call:
            actual, ops = call("sparse", **inputs)
        assert "XlaLaunch" in ops
        assert_same(tuple(actual["y"]), tuple(expected["y"]))
