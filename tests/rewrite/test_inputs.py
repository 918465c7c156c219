"""Each kind of input, and what a request keeps of it."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import json_format, text_format

from graphkiln.errors import InvalidInput
from graphkiln.options import Options
from graphkiln.rewrite import rewrite
from tests.support import shared
from tests.support.functions import assert_close, load_function
from tests.support.graphs import (
    assert_same_run,
    graph_of,
    members,
    parsed,
    reasons,
    rewritten,
    session,
    v1,
)

X = np.arange(4, dtype=np.float32).reshape(2, 2)


def layers():
    x = v1.placeholder(tf.float32, [None, 2], "x")
    hidden = tf.matmul(x, X, name="hidden")
    tf.tanh(hidden, name="y")
    tf.sin(hidden, name="z")


def ops_by_name(result):
    return {node.name: node.op for node in parsed(result.graph).node}


@pytest.mark.parametrize("save", [text_format.MessageToString, json_format.MessageToJson])
def test_text_and_json_give_what_binary_gives(save):
    graph = graph_of(layers)
    assert rewrite(save(graph).encode(), Options(policy="all")).graph == rewritten(graph).graph


def test_the_graph_is_pruned_to_its_fetches_or_keeps_every_sink():
    assert "z" not in ops_by_name(rewritten(graph_of(layers), fetches=("y",)))
    assert list(rewritten(graph_of(layers)).report.fetches) == ["y:0", "z:0"]


def test_a_fed_tensor_becomes_a_placeholder():
    graph = graph_of(layers)
    result = rewritten(graph, fetches=("y",), feeds=("hidden=float32[2,2]",))
    assert ops_by_name(result) == {
        "hidden": "Placeholder",
        "cluster_0": "XlaLaunch",
        "y": "Identity",
    }
    assert_same_run(result, graph, ["y:0"], {"hidden:0": X})


def test_one_output_of_several_can_be_fed():
    def build():
        first, second = tf.split(v1.placeholder(tf.float32, [4, 2], "x"), 2, name="halves")
        tf.matmul(first, second, name="both")
        tf.tanh(second, name="second")

    graph = graph_of(build)
    result = rewritten(graph, fetches=("both", "second"), feeds=("x", "halves:1=float32[2,2]"))
    assert_same_run(result, graph, ["both:0"], {"x:0": np.ones((4, 2)), "halves:1": X})
    assert_same_run(result, graph, ["second:0"], {"halves:1": X})


def test_a_default_is_used_unless_it_is_fed():
    def build():
        size = v1.placeholder_with_default(tf.constant([2]) * 2, [1], "size")
        tf.sin(tf.ones(size), name="y")

    graph = graph_of(build)
    for feeds in ({}, {"size:0": [7]}):
        assert_same_run(rewritten(graph), graph, ["y:0"], feeds)


def test_a_feed_that_contradicts_its_placeholder_is_refused():
    with pytest.raises(InvalidInput, match=r"declared float32\[\?,2\], not float32\[2,3\]"):
        rewritten(graph_of(layers), feeds=("x=float32[2,3]",))


def test_an_old_graph_gets_its_default_attributes():
    graph = graph_of(layers)
    graph.versions.producer = 5
    graph.node[0].attr["shape"].shape.Clear()  # which then meant an unknown shape
    del graph.node[2].attr["transpose_a"]
    result = rewritten(graph, fetches=("y",))
    (cluster,) = parsed(result.graph).library.function
    assert "transpose_a" in cluster.node_def[0].attr
    assert list(result.report.clusters[0].missing_feeds) == ["x"]
    assert_same_run(result, graph, ["y:0"], {"x:0": X})


def test_an_unknown_op_stays_on_the_host():
    graph = graph_of(layers)
    graph.node.add(name="vendor", op="VendorOp", input=["y"]).attr["mode"].s = b"fast"
    graph.node.add(name="after", op="Neg", input=["vendor:1"]).attr["T"].type = 1
    result = rewritten(graph, fetches=("after",))
    assert members(result) == [{"hidden", "y"}]
    assert reasons(result) == {"vendor": "unknown_op", "after": "dynamic_shape"}
    assert [n.attr["mode"].s for n in parsed(result.graph).node if n.op == "VendorOp"] == [b"fast"]


def test_a_function_keeps_its_name_and_signature():
    weights = tf.Variable(X)
    concrete = tf.function(lambda x: tf.tanh(x @ weights)).get_concrete_function(X)
    signature = concrete.function_def.signature
    options = Options("function_def", args=("float32[2,2]", "resource:float32[2,2]"))
    result = rewrite(concrete.function_def.SerializeToString(), options)
    assert signature in [each.signature for each in parsed(result.graph).library.function]
    assert len(result.report.clusters) == 1
    run = load_function(result.graph, signature.name)
    assert_close(run([tf.constant(X), weights.handle])[0], concrete(X))


def test_a_generic_function_is_bound_at_its_call():
    graph = graph_of(layers)
    text_format.Merge(
        """node { name: 'call' op: 'Twice' input: 'y' attr { key: 'T' value { type: DT_FLOAT } } }
        library { function { ret { key: 'r' value: 'sum:z:0' }
          signature { name: 'Twice' attr { name: 'T' type: 'type' }
            input_arg { name: 'a' type_attr: 'T' } output_arg { name: 'r' type_attr: 'T' } }
          node_def { name: 'sum' op: 'AddV2' input: 'a' input: 'a'
            attr { key: 'T' value { placeholder: 'T' } } } } }""",
        graph,
    )
    result = rewritten(graph, fetches=("call",))
    assert members(result) == [{"hidden", "y", "call/sum"}]
    with session(result.graph) as run:
        assert_close(run("call:0", {"x:0": X}), 2 * np.tanh(X @ X))


def test_a_call_may_name_a_second_function_among_its_attributes():
    def build():
        x = v1.placeholder(tf.float32, [2, 2], "x")
        tf.identity(tf.function(tf.sin)(x) + tf.function(tf.cos)(x), "y")

    graph = graph_of(build)
    first, second = (node.attr["f"].func for node in graph.node if "f" in node.attr)
    first.attr["other"].func.name = second.name
    result = rewritten(graph, fetches=("y",), passes=("infer-shapes",))
    assert_same_run(result, graph, ["y:0"], {"x:0": X})


def test_a_saved_model_keeps_its_signature_and_can_still_restore(tmp_path):
    model = tf.Module()
    model.weights = tf.Variable(X)
    serve = tf.function(lambda x: {"y": tf.tanh(x @ model.weights)})
    tf.saved_model.save(
        model, tmp_path, serve.get_concrete_function(tf.TensorSpec([2, 2], name="x"))
    )
    data = (tmp_path / "saved_model.pb").read_bytes()
    result = rewrite(data, Options("saved_model"))
    report = result.report
    assert [each.HasField("binding") for each in report.clusters] == [True]
    expected = serve(X)["y"].numpy()
    with session(result.graph) as run:
        run(list(report.kept), {"saver_filename:0": str(tmp_path / "variables/variables")})
        assert_close(run(report.fetches[0], {"serving_default_x:0": X}), expected)
    with pytest.raises(InvalidInput, match="Did you mean 'serving_default'"):
        rewrite(data, Options("saved_model", signature="serving"))
    with pytest.raises(InvalidInput, match="input format to saved_model"):
        rewrite(data, Options("graph_def"))


@pytest.mark.parametrize("entry", shared.corpus_entries())
def test_a_corpus_file_needs_no_option_but_its_format(entry):
    options = Options(entry["format"].removesuffix("_text"), targets=())
    result = rewrite(shared.corpus_bytes(entry), options)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(parsed(result.graph), name="")
    named = [*result.report.feeds, *result.report.fetches, *result.report.kept]
    assert named
    for name in named:
        graph.as_graph_element(name)
