"""Which line each host op is put under, in what order, and with what figures."""

import linecache

import pytest
import tensorflow as tf

from graphkiln.ir.debug_info import Frame
from graphkiln.report import cures
from graphkiln.report.source_lines import user_frame
from graphkiln.rewrite import rewrite
from tests.passes import pictures
from tests.support import shared
from tests.support.functions import function_request
from tests.support.graphs import graph_of, rewritten, v1

X = tf.TensorSpec((8, 16))
IDS = tf.TensorSpec((8,), tf.int32)
W = tf.Variable(tf.ones((16, 16)))


def layers(x):
    return tf.tanh(tf.tanh(x @ W) @ W)


def report_of(function, *args, **options):
    concrete = tf.function(function).get_concrete_function(*args)
    report = rewrite(*function_request(concrete, args, **{"targets": (), **options})).report
    assert_well_formed(report)
    return report


def assert_well_formed(report):
    listed = sorted(each for group in report.groups for each in group.host_ops)
    assert listed == list(range(len(report.host_ops)))
    following = [each for group in report.groups for each in group.consequences]
    assert following == list(range(len(report.groups) - len(following), len(report.groups)))
    clusters = {cluster.name for cluster in report.clusters}
    for group in report.groups:
        assert group.cure
        assert group.code == report.host_ops[group.host_ops[0]].code
        assert {*group.clusters_before, *group.clusters_after} <= clusters
    assert sum(group.flops for group in report.groups) <= report.host_flops * (1 + 1e-9)


def line(group):
    return linecache.getline(group.source.file, group.source.line)


def roots(report):
    return report.groups[: len(report.groups) - sum(len(g.consequences) for g in report.groups)]


def ops(report, group):
    return [report.host_ops[each].op for each in group.host_ops]


def test_an_op_with_the_name_of_a_result_keeps_its_line():
    @tf.function
    def inner(x):
        return tf.sin(tf.raw_ops.ResizeBicubic(images=x, size=(4, 4), name="resized"))

    def step(x):
        # The gradient makes what the sine reads a result of the inner function.
        return tf.gradients(inner(x), x)

    report = report_of(step, tf.TensorSpec((1, 2, 2, 1)))
    (resized,) = (each for each in report.host_ops if each.op == "ResizeBicubic")
    assert resized.node.endswith("resized_0")
    assert "inner" in {frame.function for frame in resized.stack}


def bicubic_then_print(x):
    image = tf.reshape(layers(x), (1, 8, 16, 1))
    image = tf.image.resize(image, (16, 16), "bicubic")
    result = layers(tf.reshape(image, (16, 16)))
    tf.print(tf.reduce_sum(result))
    return result


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"form": "lazy"},
        {"form": "functions"},
        {"form": "host-compute"},
        {"passes": ("expand", "mark-for-compilation:min_size=1", "encapsulate-clusters", "lazy")},
    ],
    ids=str,
)
def test_a_split_costs_more_than_a_tail_in_every_form(options):
    report = report_of(bicubic_then_print, X, **options)
    resize, printing = report.groups
    assert "bicubic" in line(resize)
    assert (resize.clusters_before, resize.clusters_after) == (
        [report.clusters[0].name],
        [report.clusters[-1].name],
    )
    assert (resize.crossing_bytes, resize.unsized_tensor_count) == (4 * (128 + 256), 0)
    assert resize.flops == report.host_flops > 0
    assert sorted(ops(report, printing)) == ["PrintV2", "StringFormat"]
    assert (printing.crossing_bytes, printing.clusters_after) == (4, [])
    assert report.compiled_flops == 2 * (128 + 256) * (2 * 16 + 1) + 256


def test_passes_that_analyse_nothing_report_unsized_ops():
    report = report_of(layers, X, passes=("clone-constants",))
    assert (list(report.groups), report.compiled_flops, report.unsized_op_count) == ([], 0, 4)


@pytest.mark.parametrize("first", ["encapsulate:attribute=_XlaCluster", "encapsulate-clusters"])
def test_a_call_may_be_inlined_after_the_clusters_are_made(first):
    picture = """
        def half(a) -> (b)
            b = Sin(a)
        x = Placeholder(); call = half(x); y = Exp(call) _XlaCluster=c; text = AsString(y)
    """
    report = pictures.run(picture, first, "expand", "guards").report
    assert_well_formed(report)
    assert [ops(report, group) for group in report.groups] == [["AsString"]]


def test_a_fault_in_grouping_costs_only_the_groups(monkeypatch, caplog):
    picture = "x = Placeholder(); y = Exp(x); text = AsString(y)"
    grouped = pictures.run(picture)
    monkeypatch.delattr(cures, "cure")
    ungrouped = pictures.run(picture)
    assert (ungrouped.graph, ungrouped.report.host_ops) == (grouped.graph, grouped.report.host_ops)
    assert (len(grouped.report.groups), len(ungrouped.report.groups)) == (1, 0)
    assert "could not be grouped" in caplog.text


def test_a_cause_is_charged_for_the_math_that_it_keeps_out():
    def step(x):
        tf.print(layers(x))
        kept = tf.boolean_mask(x, x[:, 0] > 0)
        blank = tf.zeros([tf.shape(kept)[0], 16])
        return layers(layers(layers(layers(kept)))), blank

    report = report_of(step, tf.TensorSpec((2, 16)))
    mask, printing, math, zeros = report.groups
    assert "boolean_mask" in line(mask)
    assert "tf.print" in line(printing)
    assert mask.consequences == [2, 3]
    assert "tf.tanh" in line(math)
    assert "tf.zeros" in line(zeros)
    assert f"test_groups.py:{mask.source.line}" in zeros.cure


def test_a_cause_splits_the_clusters_that_its_consequences_touch():
    def step(x):
        kept = tf.boolean_mask(layers(x), x[:, 0] > 0)
        total = tf.reduce_sum(kept, 0, keepdims=True)
        return layers(total)

    mask, total = report_of(step, X).groups
    assert (mask.clusters_before, mask.clusters_after) == (["cluster_0"], ["cluster_1"])
    assert (total.clusters_before, total.clusters_after) == ([], ["cluster_1"])


def test_an_op_in_a_loop_answers_for_the_loop_and_its_lists():
    def step(x):
        trail = tf.TensorArray(tf.float32, size=5)
        for i in tf.range(5):
            x = layers(x)
            tf.print(x)
            trail = trail.write(i, x)
        return trail.stack()

    report = report_of(step, X, policy="all")
    (printing,) = roots(report)
    assert "tf.print" in line(printing)
    assert printing.crossing_bytes == 5 * 4 * 128
    assert {group.code for group in report.groups[1:]} == {"control_flow", "tensor_list"}


def test_gradients_go_under_their_own_forward_lines():
    def step(x):
        with tf.GradientTape() as tape:
            first = tf.py_function(tf.sin, [layers(x)], tf.float32)
            second = tf.py_function(tf.cos, [first], tf.float32)
        return tape.gradient(second, W, output_gradients=x)

    report = report_of(step, X)
    calls = {
        "tf.sin" in line(group): [report.host_ops[each].node for each in group.host_ops]
        for group in roots(report)
    }
    assert calls[True] == ["EagerPyFunc", "gradient_tape/EagerPyFunc_1"]
    assert calls[False] == ["EagerPyFunc_1", "gradient_tape/EagerPyFunc"]


def test_the_gradient_of_a_nested_function_goes_under_its_line():
    @tf.function
    def enlarge(image):
        return tf.image.resize(image, (32, 32)) + 1

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(enlarge(tf.reshape(layers(x), (1, 8, 16, 1))) ** 2)
        return tape.gradient(loss, W)

    report = report_of(step, X)
    assert ops(report, report.groups[0]) == ["ResizeBilinearGrad"]
    assert "tf.image.resize" in line(report.groups[0])


def test_a_guard_that_splits_nothing_comes_last():
    def step(ids):
        rows = tf.gather(W, ids)
        result = layers(rows)
        tf.print(result[0, 0])
        return result

    printing, guard = report_of(step, IDS).groups
    assert "tf.print" in line(printing)
    assert (guard.code, guard.cure[:7]) == ("guard", "Nothing")
    assert "tf.gather" in line(guard)
    assert guard.clusters_after


def test_an_unknown_batch_size_is_not_blamed_on_data():
    def step(x):
        return tf.while_loop(lambda x: True, lambda x: [layers(x)], [x], maximum_iterations=3)

    report = report_of(step, tf.TensorSpec((None, 16)))
    assert [group.cure[:29] for group in roots(report)] == ["Give every input a full shape"]


def test_without_debug_info_scopes_stand_for_lines():
    def build():
        x = v1.placeholder(tf.float32, (4, 8, 8, 1))
        with tf.name_scope("enlarge"):
            scale = v1.get_variable("scale", (1,), use_resource=True)
            y = tf.image.resize(x * scale, (9, 9), "bicubic")
        tf.identity(tf.gradients(tf.reduce_sum(tf.sin(y)), x)[0], name="out")

    report = rewritten(graph_of(build), targets=()).report
    assert_well_formed(report)
    resize, setup = report.groups
    assert not resize.HasField("source")
    assert resize.scope == "enlarge/resize"
    assert ops(report, resize) == ["ResizeBicubic", "ResizeBicubicGrad"]
    assert (setup.code, setup.cure[:7]) == ("initializer", "Nothing")
    assert "RandomUniform" in ops(report, setup)


@pytest.mark.parametrize("entry", shared.corpus_entries())
def test_every_host_op_of_the_corpus_is_in_one_group(entry):
    options = shared.corpus_options(entry, targets=())
    assert_well_formed(rewrite(shared.corpus_bytes(entry), options).report)


@pytest.mark.parametrize(
    "library",
    [
        "/opt/venv/lib/python3.11/site-packages/transformers/bert.py",
        "/usr/lib/python3/dist-packages/keras/layers/core.py",
        "/usr/lib64/python3.9/contextlib.py",
        r"C:\Users\me\AppData\Local\Programs\Python\Python311\Lib\functools.py",
        r"D:\miniconda3\envs\ml\lib\runpy.py",
        r"D:\ml\.venv\Lib\site-packages\tensorflow\python\ops\math_ops.py",
        "/build/train.runfiles/org_tensorflow/tensorflow/python/ops/nn.py",
        "/src/clients/python/graphkiln_client/_training/router.py",
        "/tmp/__autograph_generated_filex1y2z3.py",
        "<frozen runpy>",
    ],
)
@pytest.mark.parametrize(
    "own", ["/home/me/tensorflow/lib/model.py", r"C:\work\Lib\model.py", "<ipython-input-3>"]
)
def test_the_innermost_line_outside_libraries_is_the_users(own, library):
    stack = [Frame(file, 1, "call", "") for file in ("main.py", library, own, library)]
    assert user_frame(tuple(stack)) == stack[2]


def test_an_installed_program_is_the_users_when_a_script_only_starts_it():
    packages = "/opt/venv/lib/python3.12/site-packages"
    launcher = Frame("/opt/venv/bin/train", 8, "<module>", "")
    program = Frame(f"{packages}/trainer/model.py", 40, "step", "")
    keras = Frame(f"{packages}/keras/src/layers/layer.py", 900, "__call__", "")
    assert user_frame((launcher, program, keras)) == program
    assert user_frame((launcher, keras)) == launcher
    assert user_frame((keras,)) is None
