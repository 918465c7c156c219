"""A model that holds its executables answers with no compile, and is right anywhere."""

import json
import re
import shlex

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import graphkiln_client as kiln
from tests.adoption.test_no_edit import finish, start
from tests.saved_model.running import assert_same

WORDS = ["a", "c", "x", "b", "a"]
LOADERS = """
import json, sys
if sys.argv[2] == "client":
    from graphkiln_client import load_model as load
import tensorflow as tf
from tests.saved_model.running import served
load = load if sys.argv[2] == "client" else tf.saved_model.load
model, answers = load(sys.argv[1]), []
for words in ([["a"]], [["a"], ["c"], ["x"], ["b"]]):
    answers += model.signatures["serving_default"](tf.constant(words)).values()
    answers.append(model.serve(tf.constant(words)))
    with served(sys.argv[1]) as call:
        answers += call("serving_default", words=words)[0].values()
print(json.dumps([tf.constant(each).numpy().tolist() for each in answers]))
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input([1], dtype="string", name="words"),
            layers.StringLookup(vocabulary=["a", "b", "c"]),
            layers.Embedding(4, 8),
            layers.Dense(3, "softmax"),
        ]
    )
    model(tf.constant([["a"]]))
    model.export(folder := tmp_path_factory.mktemp("original"), verbose=False)
    return folder


@pytest.fixture
def compiled(rewrite, original):
    return rewrite(original, "--batch-size", 1, "--batch-size", 4)


def test_a_fresh_process_compiles_nothing_by_either_loader(
    compiled, original, tmp_path, pytestconfig
):
    folder, printed = compiled
    assert "--xla_cpu_compilation_enabled" in printed
    (flags,) = shlex.split(re.search("TF_XLA_FLAGS=(.*)", printed)[1])
    dumps = {"XLA_FLAGS": f"--xla_dump_to={tmp_path}/dumps", "cwd": pytestconfig.rootpath}
    jobs = [
        start("-c", LOADERS, folder, "client", **dumps),
        start("-c", LOADERS, folder, "stock", TF_XLA_FLAGS=flags, **dumps),
    ]
    serve = (model := tf.saved_model.load(original)).serve
    expected = [serve(tf.constant(WORDS[:size])[:, None]) for size in (1, 1, 1, 4, 4, 4)]
    for job in jobs:
        assert_same(list(map(np.float32, json.loads(finish(job)[0]))), expected)
    assert len(list(folder.glob("assets.extra/graphkiln/*/*.entry"))) == 2
    assert not list(tmp_path.glob("dumps/*before_optimizations*"))
    del model


def test_it_is_right_with_no_flag_for_any_batch_and_with_a_damaged_file(compiled, original):
    folder, _ = compiled
    for each in folder.glob("assets.extra/graphkiln/*/*.pb"):
        each.write_bytes(each.read_bytes()[:-9])
    with pytest.warns(kiln.KilnWarning, match="is damaged"):
        model, plain = kiln.load_model(folder), tf.saved_model.load(original)
    for size in (1, 4, 5, 0):
        words = tf.constant(WORDS)[:size, None]
        assert_same(model.serve(words), plain.serve(words))


def test_another_machines_executables_are_not_loaded(compiled, monkeypatch):
    monkeypatch.setattr(tf, "__version__", "2.21.0")
    with pytest.warns(kiln.KilnWarning, match="this job has 2.21.0"):
        kiln.load_model(compiled[0])


def saved(function, folder, shape, **state):
    module = tf.Module()
    vars(module).update(state)
    module.state = list(state.values())
    module.run = tf.function(function, input_signature=[tf.TensorSpec(shape, name="x")])
    tf.saved_model.save(module, folder, module.run)
    return folder


def test_each_batch_size_has_its_own_loop(rewrite, tmp_path):
    def looping(x):
        for _ in tf.range(3):
            x = tf.strings.to_number(tf.strings.as_string(tf.tanh(x @ tf.ones([2, 2])) / 3))
        return x

    source = saved(looping, tmp_path / "model", [None, 2])
    folder, _ = rewrite(source, "--batch-size", 1, "--batch-size", 2)
    model = kiln.load_model(folder)
    for size in (1, 2, 3):
        assert_same(model.run(tf.ones([size, 2])), looping(tf.ones([size, 2])))
    assert len(list(folder.glob("assets.extra/graphkiln/*/*.pb"))) >= 2


@pytest.mark.parametrize(
    ("shape", "words"),
    [([None, 2], "give --batch-size"), ([2, None], "more than its"), ([2, 2], "1 of 1 cluster")],
)
def test_it_says_what_it_could_compile(rewrite, tmp_path, shape, words):
    source = saved(lambda x: tf.tanh(x) * 3, tmp_path / "model", shape)
    assert words in rewrite(source, "--target", "cpu")[1]


def test_an_int32_variable_shares_no_cluster_and_defaults_stay_stripped(rewrite, tmp_path):
    count, weights = tf.Variable(3), tf.Variable(tf.eye(2))
    source = saved(
        lambda x: x @ weights * tf.cast(count, tf.float32),
        tmp_path / "m",
        [2, 2],
        a=count,
        b=weights,
    )
    model = saved_model_pb2.SavedModel.FromString(
        (rewrite(source)[0] / "saved_model.pb").read_bytes()
    )
    nodes = [
        node for each in model.meta_graphs[0].graph_def.library.function for node in each.node_def
    ]
    assert {each.attr["Nresources"].i for each in nodes if each.op == "XlaLaunch"} == {1}
    assert {
        len(each.attr.keys() & {"grad_a", "grad_b"}) for each in nodes if each.op == "MatMul"
    } == {0}


def test_an_executable_with_a_loop_is_never_run_on_blanks(rewrite, tmp_path):
    def doubling(x):
        return tf.while_loop(lambda x: x[0] < 100, lambda x: [x * 2], [x])[0]

    folder, printed = rewrite(saved(doubling, tmp_path / "model", [2]), "--target", "cpu")
    assert "1 of 1 cluster compiled" in printed
    assert not list(folder.glob("assets.extra/graphkiln/*/*.entry"))
    assert_same(kiln.load_model(folder).run(tf.ones([2])), tf.fill([2], 128.0))


def test_a_jit_compile_function_takes_any_batch(rewrite, tmp_path):
    module = tf.Module()
    module.run = tf.function(lambda x: tf.tanh(x) * 3, [tf.TensorSpec([None, 2])], jit_compile=True)
    tf.saved_model.save(module, tmp_path / "model", module.run)
    model = kiln.load_model(rewrite(tmp_path / "model", "--batch-size", 2)[0])
    for x in (tf.ones([2, 2]), tf.ones([3, 2])):
        assert_same(model.run(x), module.run(x))
        assert_same(*model.signatures["serving_default"](x).values(), module.run(x))
