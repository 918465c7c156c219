"""What goes into which cluster."""

import numpy as np
import pytest
import tensorflow as tf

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

X = np.float32([[0.5, -1], [2, 0.25]])


def matrix(name="x"):
    return v1.placeholder(tf.float32, [2, 2], name)


def through_host(value):
    return tf.strings.to_number(tf.strings.as_string(value, name="text"), name="number")


def test_a_host_op_on_a_path_makes_two_clusters():
    def build():
        before = tf.matmul(matrix(), X, name="before")
        tf.matmul(through_host(before), before, name="after")

    graph = graph_of(build)
    result = rewritten(graph)
    assert members(result) == [{"before"}, {"after"}]
    assert reasons(result) == {"text": "string", "number": "string"}
    assert_same_run(result, graph, ["after:0"], {"x:0": X})


def test_a_host_op_beside_a_path_splits_nothing():
    def build():
        first = tf.matmul(matrix(), X, name="first")
        second = tf.matmul(first, X, name="second")
        with tf.control_dependencies([tf.print(first)]):
            tf.identity(second, name="y")

    assert members(rewritten(graph_of(build))) == [{"first", "second"}]


def test_each_root_runs_alone():
    def build():
        weights = v1.get_variable("w", initializer=tf.sin(X), use_resource=True)
        y = tf.matmul(matrix(), weights, name="y")
        loss = tf.reduce_sum(tf.square(y - matrix("labels")), name="loss")
        tf.group(weights.assign_sub(0.1 * tf.gradients(loss, weights)[0]), name="train")

    graph = graph_of(build)
    result = rewritten(graph, fetches=("y", "loss"), keep=("train", "w/Assign"))
    assert reasons(result) == {"Sin": "initializer", "w/Assign": "initializer"}
    feeds = {"x:0": X, "labels:0": X}
    with session(result.graph) as run:
        run("w/Assign")
        run("y:0", {"x:0": X})
        before = run("loss:0", feeds)
        assert run("loss:0", feeds) == before
        run("train", feeds)
        assert run("loss:0", feeds) < before


def test_fetches_that_need_the_same_feeds_share_a_cluster():
    def build():
        logits = tf.matmul(matrix(), X, name="logits")
        tf.sin(logits, name="a")
        tf.cos(logits, name="b")

    assert members(rewritten(graph_of(build))) == [{"logits", "a", "b"}]


def test_no_cluster_spans_devices():
    def build():
        value = matrix()
        for name, device in (("a", "/gpu:0"), ("b", "/device:GPU:0"), ("c", "/gpu:1")):
            with tf.device(device):
                value = tf.matmul(value, X, name=name)

    result = rewritten(graph_of(build))
    assert members(result) == [{"a", "b"}, {"c"}]
    assert [each.device for each in result.report.clusters] == ["/device:GPU:0", "/device:GPU:1"]


def test_the_fast_policy_leaves_a_few_cheap_ops_alone():
    graph = graph_of(lambda: tf.sin(tf.cos(matrix(), name="a"), name="b"))
    assert reasons(rewritten(graph, policy="fast")) == {"a": "too_small", "b": "too_small"}
    assert members(rewritten(graph, policy="all")) == [{"a", "b"}]


def test_math_compiles_again_once_its_shapes_are_static():
    def build():
        rows = tf.boolean_mask(matrix(), v1.placeholder(tf.bool, [2], "keep"))
        total = tf.reduce_sum(tf.matmul(rows, X, name="ragged"), 0, keepdims=True)
        tf.matmul(total, X, name="static")

    result = rewritten(graph_of(build))
    assert reasons(result)["ragged"] == "dynamic_shape"
    assert {"static"} in members(result)


def test_an_unknown_feed_shape_is_clustered_and_named():
    def build():
        text = v1.placeholder(tf.string, [None, 2], "text")
        tf.matmul(tf.strings.to_number(text), X, name="y")

    (cluster,) = rewritten(graph_of(build)).report.clusters
    assert (list(cluster.missing_feeds), cluster.HasField("binding")) == (["text"], False)
    (cluster,) = rewritten(graph_of(build), feeds=("text=string[5,2]",)).report.clusters
    assert (list(cluster.missing_feeds), cluster.HasField("binding")) == ([], True)


def test_a_launch_takes_constants_then_arguments_then_resources():
    def build():
        weights = v1.get_variable("v", initializer=X, use_resource=True)
        tf.reshape(weights * matrix(), v1.placeholder(tf.int32, [1], "s"), name="y")

    graph = graph_of(build)
    result = rewritten(graph, fetches=("y",), keep=("v/Assign",))
    (call,) = [node for node in parsed(result.graph).node if node.op == "XlaLaunch"]
    assert list(call.input) == ["s", "x", "v"]
    assert [(each.kind, each.required_by) for each in result.report.clusters[0].arguments] == [
        ("constant", "y"),
        ("argument", ""),
        ("resource", ""),
    ]
    assert_same_run(result, graph, ["y:0"], {"x:0": X, "s:0": [4]}, first=["v/Assign"])
    assert reasons(rewritten(graph, policy="fast", fetches=("y",)))["y"] == "dynamic_constant"


@pytest.mark.parametrize("op", ["Shape", "Size", "Rank", "VariableShape"])
@pytest.mark.parametrize("shape", [(2, 2), (None, 2)])
def test_a_size_is_folded_only_if_it_is_fully_known(op, shape):
    def build():
        source = v1.Variable(X, shape=shape, use_resource=True, name="v")
        size = getattr(tf.raw_ops, op)(input=source.handle if op == "VariableShape" else source)
        tf.strings.as_string(size, name="y")

    graph = graph_of(build)
    result = rewritten(graph, fetches=("y",), keep=("v/Assign",))
    written = parsed(result.graph)
    ops = {
        n.op for n in (*written.node, *(n for f in written.library.function for n in f.node_def))
    }
    assert (op not in ops) == (op == "Rank" or None not in shape)
    assert_same_run(result, graph, ["y:0"], first=["v/Assign"])


def test_folding_a_shape_keeps_the_effects_behind_it():
    def build():
        count = v1.get_variable("count", initializer=0.0, use_resource=True)
        with tf.control_dependencies([count.assign_add(1.0)]):
            value = tf.sin(X)
        tf.strings.as_string(tf.raw_ops.Shape(input=value), name="y")
        tf.identity(count, name="seen")

    graph = graph_of(build)
    result = rewritten(graph, fetches=("y", "seen"), keep=("count/Assign",))
    with session(result.graph) as run:
        run("count/Assign")
        run("y:0")
        assert run("seen:0") == 1


def test_an_unchecked_shape_annotation_is_never_folded():
    def build():
        words = tf.strings.split(v1.placeholder(tf.string, [], "text"))
        numbers = tf.strings.to_number(words, name="numbers")
        numbers.op._set_shape_list_attr("_output_shapes", [tf.TensorShape([2])])
        tf.add(tf.sin(numbers), tf.cast(tf.raw_ops.Size(input=numbers), tf.float32), name="y")

    result = rewritten(graph_of(build), fetches=("y",))
    assert "y" in members(result)[-1]
    with session(result.graph) as run:
        assert run("y:0", {"text:0": "0 0"}).tolist() == [2, 2]
        # Python would refuse the annotation's contradiction; the runtime does not.
        assert run("y:0", {"text:0": "0 0 0"}).tolist() == [3, 3, 3]


def test_a_table_may_take_each_row_as_one_key():
    def build():
        table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, 6.0, [0, 0], [-1, -1])
        found = table.lookup(v1.placeholder(tf.int64, [None, 2], "x"))
        tf.divide(found, tf.cast(tf.size(found), tf.float32), name="y")

    result = rewritten(graph_of(build), fetches=("y",), feeds=("x=int64[3,2]",))
    with session(result.graph) as run:
        assert run("y:0", {"x:0": np.ones((3, 2))}).tolist() == [2, 2, 2]


def test_a_static_tables_results_have_the_proven_shape_of_its_keys():
    def build():
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1.0]), 0.0)
        words = v1.placeholder(tf.string, [2, 2])
        tf.matmul(table.lookup(words), table.lookup(words), name="y")

    (cluster,) = rewritten(graph_of(build), fetches=("y",)).report.clusters
    assert cluster.fixed_inputs


def test_a_cluster_does_not_wait_for_the_queue_that_it_feeds():
    def build():
        queue = tf.queue.FIFOQueue(1, tf.float32, shapes=[2, 2])
        put = queue.enqueue(tf.matmul(matrix(), X, name="produce"))
        taken = tf.matmul(queue.dequeue(), X, name="consume")
        with tf.control_dependencies([put]):
            tf.identity(taken, name="y")

    graph = graph_of(build)
    result = rewritten(graph, fetches=("y",))
    assert sorted(map(sorted, members(result))) == [["consume"], ["produce"]]
    assert_same_run(result, graph, ["y:0"], {"x:0": X})


def test_a_long_chain_needs_no_recursion():
    graph = graph_of(matrix)
    for index in range(5000):
        source = graph.node[-1].name
        graph.node.add(name=f"n{index}", op="Neg", input=[source]).attr["T"].type = 1
    graph.node.reverse()
    assert [len(each) for each in members(rewritten(graph, targets=()))] == [5000]


def test_the_fast_policy_leaves_slow_kinds_of_op_to_tensorflows_cpu_kernels():
    def build():
        images = v1.placeholder(tf.float32, [8, 32, 32, 4])
        tf.nn.depthwise_conv2d(images, np.ones((3, 3, 4, 2), np.float32), [1] * 4, "SAME", name="y")

    graph = graph_of(build)
    assert reasons(rewritten(graph, policy="fast")) == {"y": "slower"}
    assert reasons(rewritten(graph, policy="all")) == {}
    assert reasons(rewritten(graph, policy="fast", targets=("cuda:sm_90",))) == {}


@pytest.mark.parametrize("padding", ["VALID", "SAME"])
@pytest.mark.parametrize(
    ("window", "strides"), [(2, 2), (3, 2), (3, 1), (2, 3), (1, 2), ((4, 2), (3, 1))]
)
def test_a_max_pools_gradient_goes_to_the_first_of_equal_maxima(window, strides, padding):
    def build():
        images = v1.placeholder(tf.float32, [None, 7, 9, 3], "x")
        pooled = tf.nn.max_pool2d(images, window, strides, padding)
        weights = np.random.RandomState(1).randn(*pooled.shape[1:]).astype(np.float32)
        tf.identity(tf.gradients(pooled * weights, images)[0], name="y")

    graph = graph_of(build)
    result = rewritten(graph, fetches=("y",))
    assert reasons(result) == {}
    ties = np.random.RandomState(0).randint(-2, 1, size=(2, 7, 9, 3))
    assert_same_run(result, graph, ["y:0"], {"x:0": ties})
