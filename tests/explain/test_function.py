"""`explain()` on a decorated function, and why it compiled again."""

import collections
import dataclasses
import functools
import gc
import json
import weakref

import keras
import pytest
import tensorflow as tf

import graphkiln_client as kiln
from graphkiln_client._function import history, traced

RUNTIMES = pytest.mark.parametrize("runtime", ["artifact", "launch"])
Batch = collections.namedtuple("Batch", "images labels")


@pytest.fixture
def compiled(server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("GRAPHKILN_DISABLE", raising=False)
    return functools.partial(kiln.function, server=server.grpc, fallback=False, runtime="launch")


def recompiles(function):
    return json.loads(function.explain().to_json())["recompiles"]


def changes(function):
    return [[tuple(c.values()) for c in each["changes"]] for each in recompiles(function)]


def test_it_quotes_the_line_and_is_listed_under_its_name(compiled, server):
    @compiled(policy="all")
    def through_text(x):
        text = tf.strings.as_string(x @ x)
        return tf.strings.to_number(text) @ x

    through_text(tf.ones([2, 2]))
    explanation = through_text.explain()
    line = through_text.python_function.__code__.co_firstlineno + 2
    assert f"{__file__}:{line} in through_text\n" in str(explanation)
    assert "| text = tf.strings.as_string(x @ x)\n" in str(explanation)
    assert "compiled again" not in str(explanation)
    listed = server.rest.get("/v1/compilations").json()["compilations"]
    assert "through_text" in [each["label"] for each in listed]


def test_a_retrace_names_what_changed_from_the_likest_earlier_call(compiled):
    step = compiled(lambda batch, training=False, **more: -batch["x"].images)
    x, wider = tf.ones([2]), tf.ones([3])
    step({"x": Batch(x, None)})
    step({"x": Batch(x, None)}, training=True)
    step({"x": Batch(wider, None)})
    step({"x": Batch(tf.ones([3], tf.int32), None)})
    step({"x": Batch(x, x)})
    step({"x": Batch(x, None)}, rate=0.5)
    step({"x": Batch(x, None)})
    assert changes(step) == [
        [("training", "constant", "False", "True")],
        [("batch['x'].images", "shape", "[2]", "[3]")],
        [("batch['x'].images", "dtype", "float32", "int32")],
        [("batch['x'].labels", "type", "None", "Tensor float32 [2]")],
        [("rate", "presence", "absent", "0.5")],
    ]
    assert "- the Python constant training changed from False to True." in str(step.explain())


def test_objects_and_long_constants_are_told_apart(compiled):
    @dataclasses.dataclass(frozen=True)
    class Config:
        depth: int

    step = compiled(lambda x, config, note: -x)
    one, two, x = Config(1), Config(2), tf.ones([2])
    for config, middle in ((one, "a"), (two, "a"), (two, "b")):
        step(x, config, "." * 500 + middle + "." * 500)
    (config,), (note,) = changes(step)
    assert (config[0], config[2][-9:], config[3][-9:]) == ("config", "(depth=1)", "(depth=2)")
    assert note[0] == "note"
    assert len(note[3]) < 100


def test_an_object_that_is_hard_to_show_does_not_stop_the_call(compiled):
    step = compiled(lambda x, extra: -x)
    extras = [type("array", (), {})(), type("Mute", (), {"__repr__": None})()]
    assert [float(step(tf.constant(2.0), each)) for each in extras] == [-2, -2]
    (((_, _, old, new),),) = changes(step)
    assert ("array object" in old, "Mute instance" in new) == (True, True)


def test_a_dataset_of_other_elements_is_named(compiled):
    step = compiled(lambda x, batches: -x)
    for size in (1, 2):
        step(tf.ones([2]), tf.data.Dataset.from_tensors(tf.ones([size])))
    (((name, kind, old, new),),) = changes(step)
    assert (name, kind, "(1,)" in old, "(2,)" in new) == ("batches", "type", True, True)


def test_new_shapes_under_a_relaxed_signature_end_at_the_bound(compiled, monkeypatch):
    signature = [{"b": tf.TensorSpec([None]), "a": tf.TensorSpec([None, 2])}]
    step = compiled(lambda features: -features["b"], signature, max_shapes=2)
    for size in (1, 2, 1, 3):
        step({"b": tf.ones([size]), "a": tf.ones([4, 2])})
    monkeypatch.delattr(traced.Traced, "traits")  # no later step may spend time on them
    for size in (1, 2, 3, 4):
        step({"b": tf.ones([size]), "a": tf.ones([4, 2])})
    assert changes(step) == [
        [("features['b']", "shape", "[1]", "[2]")],
        [("features['b']", "shape", "[2]", "[3]")],
    ]
    assert [each["compiled"] for each in recompiles(step)] == [True, False]
    assert "from [2] to [3]. That is past max_shapes" in str(step.explain())


@RUNTIMES
def test_a_tensor_whose_value_is_compiled_in_is_named(compiled, runtime):
    @compiled(runtime=runtime, policy="all", max_shapes=2)
    def step(x, *, newShape):
        return tf.reduce_sum(tf.reshape(x * x, newShape))

    for shape in ([2, 3], [3, 2], [2, 3], [6, 1], [1, 6]):
        step(tf.ones([6]), newShape=tf.constant(shape))
    assert changes(step) == [
        [("newShape", "value", "[2, 3]", "[3, 2]")],
        [("newShape", "value", "[3, 2]", "[6, 1]")],
    ]
    cluster = step.explain().clusters[0].name if runtime == "artifact" else None
    outcomes = [(each["cluster"], each["compiled"]) for each in recompiles(step)]
    assert outcomes == [(cluster, True), (cluster, False)]


def test_a_variable_that_arrives_twice_is_named(compiled):
    captured, a, b = (tf.Variable(1.0, name=name) for name in ("weights", "a", "b"))
    step = compiled(lambda first, second: first + second + captured)
    for pair in ((a, b), (b, a), (a, captured), (a, a)):
        step(*pair)
    tied = "the same variable as the captured weights:0"
    assert changes(step) == [
        [("second", "aliasing", "a variable of its own", tied)],
        [("second", "aliasing", tied, "the same variable as first")],
    ]


def test_a_gradient_is_one_more_compile_and_keeps_the_names(compiled):
    step = compiled(lambda inputs: tf.sin(inputs), [tf.TensorSpec([None])])
    step(tf.ones([2]))
    for x in (tf.ones([2]), tf.ones([3])):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = step(x)
        tape.gradient(y, x)
    assert changes(step) == [
        [("tf.GradientTape", "context", "none", "recording")],
        [("inputs", "shape", "[2]", "[3]")],
    ]


def test_the_history_is_bounded_and_holds_no_tensor(compiled, monkeypatch):
    monkeypatch.setattr(history, "_MOST_KEPT", 2)
    step = compiled(lambda x: -x, [tf.TensorSpec([None])])
    tensors = [tf.ones([size]) for size in range(1, 6)]
    references = list(map(weakref.ref, tensors))
    while tensors:
        step(tensors.pop(0))
    gc.collect()
    assert [each() for each in references] == [None] * 5
    assert [each[0][3] for each in changes(step)] == ["[4]", "[5]"]
    assert "(2 earlier not kept)" in str(step.explain())


def test_a_keras_step_explains_its_short_last_batch(compiled, server):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    steps = kiln.keras(model, server=server.grpc, fallback=False, runtime="launch")
    model.predict(tf.ones([5, 2]), batch_size=3, verbose=0)
    assert changes(steps.predict) == [[("data", "shape", "[3,2]", "[2,2]")]]


def test_it_names_the_keras_layer_beside_the_line(compiled):
    words = keras.Input([1], dtype="string")
    tower = keras.Model(words, keras.layers.StringLookup(vocabulary=["a"], name="words_2")(words))
    model = keras.Sequential(
        [keras.Input([1], dtype="string"), tower, keras.layers.Hashing(4, name="bins")],
        name="outer",
    )

    @compiled
    def step(text):
        return model(text)

    step(tf.constant([["a"]]))
    groups = json.loads(step.explain().to_json())["groups"]
    assert {layer for each in groups for layer in each["layers"]} == {"bins", "words_2"}
    assert {each["source"]["code"] for each in groups} == {"return model(text)"}
    assert "   Layer:    words_2\n" in str(step.explain())


def test_a_collective_has_its_own_reason(compiled):
    def step(x):
        group = {"group_size": 1, "group_key": 1, "instance_key": 1, "ordering_token": []}
        return tf.raw_ops.CollectiveReduceV2(input=x @ x, merge_op="Add", final_op="Id", **group)

    (op,) = compiled(step).explain(tf.eye(2)).host_ops
    assert (op.code, "between replicas" in op.reason) == ("collective", True)
