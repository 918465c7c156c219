"""How a graph's device placement decides its clusters, when a GPU is among the targets."""

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.errors import InvalidInput
from graphkiln.placement import suits
from graphkiln.rewrite import rewrite
from tests.support.functions import function_request
from tests.support.graphs import assert_same_run, graph_of, members, reasons, rewritten, v1

X = np.float32([[0.5, -1], [2, 0.25]])
GPU = ("cuda:sm_90",)
BOTH = ("cpu", *GPU)


def matrix():
    return v1.placeholder(tf.float32, [2, 2], "x")


def chain(**devices):
    """Products in a row, each with its device spelled as given."""

    def build():
        value = matrix()
        for name in devices:
            value = tf.matmul(value, X, name=name)

    graph = graph_of(build)
    for node in graph.node:
        node.device = devices.get(node.name, "")
    return graph


def placed(result):
    return [(each.device, set(each.nodes)) for each in result.report.clusters]


@pytest.mark.parametrize(
    ("device", "targets", "expected"),
    [
        ("", BOTH, BOTH),
        ("/job:w/task:1", BOTH, BOTH),
        ("/gpu:1", BOTH, GPU),
        ("/job:w/device:GPU:*", BOTH, GPU),
        ("/job:gpu/device:CPU:0", BOTH, ("cpu",)),
        ("/device:XLA_CPU:0", GPU, ()),
        ("/device:GPU:0", ("cpu",), ("cpu",)),
    ],
)
def test_which_targets_suit_a_device(device, targets, expected):
    assert tuple(each for each in targets if suits(device, each, targets)) == expected


def test_an_op_on_a_cpu_gets_a_cpu_cluster_or_none():
    graph = chain(a="/gpu:0", b="/cpu:0", c="")
    alone, both = rewritten(graph, targets=GPU), rewritten(graph, targets=BOTH)
    assert placed(alone) == [("/device:GPU:0", {"a"}), ("", {"c"})]
    assert reasons(alone) == {"b": "device"}
    assert placed(both) == [("/device:GPU:0", {"a"}), ("/device:CPU:0", {"b"}), ("", {"c"})]
    for result in (alone, both):
        assert_same_run(result, graph, ["c:0"], {"x:0": X})


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        (["", "/gpu:0", "/job:w/device:GPU:0"], [("/job:w/device:GPU:0", "abc")]),
        (["/job:localhost/GPU:0", "/device:GPU:*", ""], [("/job:localhost/device:GPU:0", "abc")]),
        (["/gpu:0", "", "/gpu:1"], [("/device:GPU:0", "ab"), ("/device:GPU:1", "c")]),
        (
            ["/task:0/gpu:0", "/gpu:0", "/task:1/gpu:0"],
            [("/task:0/device:GPU:0", "a"), ("/device:GPU:0", "b"), ("/task:1/device:GPU:0", "c")],
        ),
        (["/job:ps", "", ""], [("/job:ps", "a"), ("", "bc")]),
    ],
)
def test_names_are_compared_by_meaning(devices, expected):
    result = rewritten(chain(**dict(zip("abc", devices, strict=True))), targets=GPU)
    assert placed(result) == [(device, set(names)) for device, names in expected]


def test_a_malformed_name_is_refused():
    with pytest.raises(InvalidInput, match=r"'a' \(MatMul\).*'/gpu:first' is not a device name"):
        rewritten(chain(a="/gpu:first"), targets=GPU)


def test_an_op_goes_with_its_variable():
    def build():
        with tf.device("/cpu:0"):
            table = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2, 2], shared_name="table")
        with tf.device("/gpu:0"):
            rows = tf.raw_ops.ResourceGather(
                resource=table, indices=[1, 0], dtype=tf.float32, name="rows"
            )
            tf.matmul(rows, matrix(), name="y")

    result = rewritten(graph_of(build), targets=BOTH)
    assert placed(result) == [("/device:CPU:0", {"rows"}), ("/device:GPU:0", {"y"})]


def test_colocation_counts_through_others_and_in_a_called_function():
    graph = chain(a="/cpu:0", b="", c="", d="")
    for node in graph.node:
        if leader := {"b": b"loc:@a", "c": b"loc:@b"}.get(node.name):
            node.attr["_class"].list.s.append(leader)
    assert members(rewritten(graph, targets=GPU)) == [{"d"}]

    @tf.function
    def inner(x):
        with tf.device("/cpu:0"):
            a = tf.sin(x, name="a")
        b = tf.cos(a, name="b")
        b.op._set_attr("_class", v1.AttrValue(list={"s": [b"loc:@a"]}))
        return tf.exp(b, name="c")

    result = rewritten(graph_of(lambda: inner(matrix())), targets=GPU)
    assert sorted(each.op for each in result.report.host_ops) == ["Cos", "Sin"]


@pytest.mark.parametrize(
    ("device", "whole"), [("/gpu:0", True), ("/gpu:1", False), ("/cpu:0", False)]
)
def test_a_loop_compiles_whole_only_on_one_device(device, whole):
    def body(count, value):
        with tf.device(device):
            value = tf.tanh(value)
        return count + 1, tf.matmul(value, X)

    def build():
        tf.identity(tf.while_loop(lambda i, _: i < 3, body, (0, matrix()), name="loop")[1], "y")

    graph = graph_of(build)
    result = rewritten(graph, targets=BOTH, fetches=("y",))
    assert reasons(result).get("loop") == (None if whole else "device")
    assert f"/device:{device[1:].upper()}" in {each.device for each in result.report.clusters}
    assert_same_run(result, graph, ["y:0"], {"x:0": X})


def test_a_loop_on_the_host_hands_its_device_to_its_body():
    def build():
        with tf.device("/cpu:0"):
            tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, x @ X), (0, matrix()))

    graph = graph_of(build)
    for function in graph.library.function:
        for node in function.node_def:
            node.device = ""
    assert members(rewritten(graph, targets=GPU)) == []


def test_each_op_meets_the_kernels_and_costs_of_its_own_device():
    def build():
        counts = v1.placeholder(tf.int32, [1, 4, 4, 8])
        images = v1.placeholder(tf.float32, [8, 32, 32, 4])
        for kind in ("cpu", "gpu"):
            with tf.device(f"/{kind}:0"):
                kernel = np.ones((3, 3, 8, 1), np.int32)
                tf.nn.conv2d(counts, kernel, 1, "SAME", name=f"integers_{kind}")
                kernel = np.ones((3, 3, 4, 2), np.float32)
                tf.nn.depthwise_conv2d(images, kernel, [1] * 4, "SAME", name=f"depthwise_{kind}")

    result = rewritten(graph_of(build), policy="fast", targets=BOTH)
    assert reasons(result) == {"integers_gpu": "dtype", "depthwise_cpu": "slower"}


def batch_norm_step(between):
    def step(images):
        with tf.GradientTape() as tape:
            tape.watch(images)
            normal, _, _ = v1.nn.fused_batch_norm(images, tf.ones(3), tf.zeros(3))
            result = tf.sin(normal)
        return tape.gradient(result, images, between(result))

    return step


def forward_only(images):
    none = tf.constant([])
    return tf.raw_ops.FusedBatchNormV3(
        x=images, scale=tf.ones(3), offset=tf.zeros(3), mean=none, variance=none
    )[:5]


@pytest.mark.parametrize("semantics", ["tensorflow", "xla"])
@pytest.mark.parametrize(
    ("function", "on_host"),
    [
        (batch_norm_step(tf.cos), []),
        (
            batch_norm_step(lambda value: tf.strings.to_number(tf.strings.as_string(value))),
            ["FusedBatchNormV3", "FusedBatchNormGradV3"],
        ),
        (forward_only, ["FusedBatchNormV3"]),
    ],
    ids=["together", "torn", "returned"],
)
def test_a_batch_norms_reserve_space_never_leaves_a_gpu_cluster(function, on_host, semantics):
    images = tf.ones([2, 4, 4, 3])
    concrete = tf.function(function, autograph=False).get_concrete_function(images)

    def refused(targets):
        options = {"policy": "all", "semantics": semantics, "targets": targets}
        report = rewrite(*function_request(concrete, [images], **options)).report
        return [(each.op, each.code) for each in report.host_ops if "BatchNorm" in each.op]

    assert refused(GPU) == [(op, "reserve_space") for op in on_host]
    assert refused(("cpu",)) == []


def test_an_op_that_names_no_device_runs_on_that_of_the_caller():
    result = rewritten(chain(a="/gpu:0", b="", c="/gpu:1"), targets=GPU, device="/device:GPU:1")
    assert placed(result) == [("/device:GPU:0", {"a"}), ("/device:GPU:1", {"b", "c"})]
