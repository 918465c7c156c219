import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.saved_model.running import assert_same, assert_same_signature, launched

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
ROWS = tf.TensorSpec([None, 4], name="x")
WORDS = tf.TensorSpec([None], tf.string, name="words")


class Tagger(tf.Module):
    def __init__(self, vocabulary):
        words = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(words, 0)
        self.bonus = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        self.bonus.insert(["b"], [2.0])
        self.embedding = tf.Variable(X)
        self.weights = tf.Variable(X.T @ X)
        self.calls = tf.Variable(0.0)
        self.offset = tf.constant(np.arange(400.0, dtype=np.float32))

    @tf.function(input_signature=[WORDS])
    def tag(self, words):
        hidden = tf.gather(self.embedding, self.table.lookup(words)) @ self.weights
        hidden += self.bonus.lookup(words)[:, None] + self.offset[:4]
        scores = tf.nn.softmax(hidden / self.calls.assign_add(1.0))
        return {"scores": scores, "best": tf.strings.as_string(tf.argmax(scores, 1))}

    @tf.function
    def project(self, x, twice=False):
        return tf.tanh(x @ self.weights) * (2.0 if twice else 1.0)

    @tf.function(input_signature=[ROWS], jit_compile=True)
    def jitted(self, x):
        return {"y": tf.sin(x @ self.weights)}

    @tf.function(input_signature=[ROWS])
    def settle(self, x):
        for _ in tf.range(3):
            x = tf.tanh(x @ self.weights) if tf.reduce_sum(x) > 0.5 else tf.cos(x) + 1
        return {"y": x}

    @tf.function
    def bump(self, variable):
        variable.assign_add(1.0)
        return tf.exp(self.calls) * 2 + 1


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    (folder / "words.txt").write_text("a\nb\nc\n")
    tagger = Tagger(folder / "words.txt")
    tagger.project(X)
    tagger.project(X, twice=True)
    tagger.bump(tagger.calls)
    signatures = {"tag": tagger.tag, "jitted": tagger.jitted, "settle": tagger.settle}
    options = tf.saved_model.SaveOptions(function_aliases={"projection": tagger.project})
    tf.saved_model.save(tagger, str(folder / "model"), signatures, options)
    (folder / "words.txt").unlink()
    return folder / "model"


def test_signatures_run_clusters_with_the_models_tables_and_variables(model, rewrite):
    output, _ = rewrite(model)
    assert_same_signature(model, output, "tag", {"words": ["c", "b", "z"]}, {"words": ["b"]})
    assert_same_signature(model, output, "jitted", {"x": X})
    assert_same_signature(model, output, "settle", {"x": X}, {"x": X[2:]})


def test_saved_functions_run_clusters_and_share_the_loaded_variables(model, rewrite):
    before, after = (tf.saved_model.load(str(each)) for each in (model, rewrite(model)[0]))
    for loaded in (before, after):
        loaded.weights.assign(loaded.weights * 0.5)
    assert_same(launched(after.project, X), before.project(X))
    assert_same(launched(after.project, X, twice=True), before.project(X, twice=True))
    assert_same(launched(after.jitted, X), before.jitted(X))
    assert_same(launched(after.tag, ["a"]), before.tag(["a"]))
    assert after.calls.numpy() == before.calls.numpy() == 2
    inside = tf.function(lambda x: after.project(x)).get_concrete_function(tf.constant(X))
    assert inside.output_shapes == [3, 4]


def test_a_function_whose_argument_may_be_a_captured_variable_is_left_alone(model, rewrite):
    output, printed = rewrite(model)
    assert "bump: unchanged, since it takes a variable" in printed
    loaded = tf.saved_model.load(str(output))
    (bump,) = loaded.bump.concrete_functions
    assert "AssignAddVariableOp" in {op.type for op in bump.graph.get_operations()}


def test_a_gradient_is_refused_and_not_dropped(model, rewrite):
    loaded = tf.saved_model.load(str(rewrite(model)[0]))

    def gradient():
        with tf.GradientTape() as tape:
            y = loaded.project(X)
        return tape.gradient(y, loaded.weights)

    with pytest.raises(LookupError, match="XlaLaunch"):
        gradient()


def test_function_aliases_follow_their_functions(model, rewrite):
    options = tf.saved_model.LoadOptions(experimental_load_function_aliases=True)
    loaded = tf.saved_model.load(str(rewrite(model)[0]), options=options)
    assert_same(launched(loaded.function_aliases["projection"], X), loaded.project(X))


def test_the_output_stands_alone_and_can_be_rewritten_or_saved_again(model, rewrite, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    once, _ = rewrite(copy)
    shutil.rmtree(copy)
    loaded = tf.saved_model.load(str(rewrite(once)[0]))
    tf.saved_model.save(loaded, str(tmp_path / "again"), dict(loaded.signatures))
    assert_same_signature(model, tmp_path / "again", "tag", {"words": ["c", "a"]})


def test_the_fingerprint_is_the_new_models(model, rewrite):
    read = tf.saved_model.experimental.read_fingerprint
    before, after = read(str(model)), read(str(rewrite(model)[0]))
    assert after.checkpoint_hash == before.checkpoint_hash != 0
    assert after.signature_def_hash == before.signature_def_hash
    assert after.graph_def_program_hash != before.graph_def_program_hash


def test_a_keras_export(rewrite, tmp_path):
    layers = keras.layers
    network = keras.Sequential(
        [
            keras.Input([5], dtype="int32", name="ids"),
            layers.Embedding(9, 4),
            layers.Conv1D(4, 2),
            layers.BatchNormalization(),
            layers.LSTM(3),
            layers.Dropout(0.5),
            layers.Dense(2, "softmax"),
        ]
    )
    network.export(tmp_path / "model", verbose=False)
    output, _ = rewrite(tmp_path / "model")
    ids = np.arange(15, dtype=np.int32).reshape(3, 5) % 9
    assert_same_signature(tmp_path / "model", output, "serving_default", {"ids": ids})
    loaded = tf.saved_model.load(str(output))
    assert_same(launched(loaded.serve, ids), network(ids))


def test_nan_and_the_stable_forms_survive_at_any_batch_size(rewrite, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def serve(x):
        masked = x * tf.cast(x > 0, x.dtype)
        return tf.math.log(tf.exp(masked)), tf.math.log(tf.nn.softmax(x[:1]))

    module = tf.Module()
    module.serve = serve
    tf.saved_model.save(module, tmp_path / "model")
    x = tf.constant([[-120, 95], [float("nan"), 1]])
    through, logs = launched(tf.saved_model.load(rewrite(tmp_path / "model")[0]).serve, x)
    assert_same(through, tf.constant([[0, float("inf")], [float("nan"), 1]]))
    assert_same(logs, tf.constant([[-215.0, 0]]))
