"""Each test builds an original and a "rewrite" by hand, so that the rewrite can be wrong."""

import numpy as np
import pytest
import tensorflow as tf

from graphkiln.errors import InvalidInput
from graphkiln.options import Options
from graphkiln.verify.findings import Verdict
from graphkiln.verify.verification import verify_rewrite
from graphkiln_client.v1.report_pb2 import Report

v1 = tf.compat.v1


def graph_of(build, *arguments):
    with tf.Graph().as_default() as graph:
        build(*arguments)
    return graph.as_graph_def()


def verify(original, rewrite, fetches=("y",), keep=(), sinks=(), inputs=None):
    return verify_rewrite(
        original.SerializeToString(),
        Options(fetches=fetches, keep=keep),
        Report(kept=sinks),
        rewrite.SerializeToString(),
        inputs=inputs,
    )


def computing(function, dtype=tf.float32, shape=(None, 40)):
    return graph_of(lambda: tf.identity(function(v1.placeholder(dtype, shape, "x")), "y"))


def only_finding(verification):
    (finding,) = verification.findings
    return finding


def test_equal_math_agrees_and_unknown_sizes_are_mentioned():
    result = verify(computing(lambda x: x / 3 * 7), computing(lambda x: x * (7 / 3)))
    assert only_finding(result).verdict is Verdict.SAME
    assert result.is_complete
    assert result.notes == ["Unknown dimensions are 3 in 'x:0'."]


@pytest.mark.parametrize(
    ("wrong", "detail"),
    [
        (lambda x: tf.tanh(x) * 1.001, "elements differ"),
        (lambda x: tf.tanh(tf.abs(x)), "elements differ"),
        (lambda x: tf.tanh(x) + 0 * tf.sqrt(x), "the rewrite nan"),
        (lambda x: tf.transpose(tf.tanh(x)), "float32[3,40], and the rewrite gives float32[40,3]"),
        (lambda x: tf.cast(tf.tanh(x), tf.float64), "the rewrite gives float64[3,40]"),
        (lambda x: tf.tanh(x) + v1.placeholder(tf.float32), "the rewrite raises InvalidArgument"),
    ],
)
def test_a_wrong_rewrite_is_caught(wrong, detail):
    finding = only_finding(verify(computing(tf.tanh), computing(wrong)))
    assert finding.verdict is Verdict.MISMATCH
    assert detail in finding.detail


def test_a_lost_fetch_is_a_mismatch():
    lost = graph_of(lambda: v1.placeholder(tf.float32, None, "x"))
    assert only_finding(verify(computing(tf.tanh), lost)).verdict is Verdict.MISMATCH


def test_a_huge_element_does_not_hide_an_error_in_the_others():
    mask = np.float32([-1e9] + [0] * 39)
    assert verify(computing(lambda x: x + mask), computing(lambda x: 2 * x + mask)).mismatches


@pytest.mark.parametrize(
    ("dtype", "factor", "agrees"),
    [
        (tf.float64, 1 + 1e-6, False),
        (tf.float32, 1 + 1e-6, True),
        (tf.float16, 1.003, True),
        (tf.float16, 1.2, False),
        (tf.bfloat16, 1.02, True),
        (tf.bfloat16, 1.5, False),
        (tf.complex64, 1j, False),
    ],
)
def test_the_tolerance_follows_the_dtype(dtype, factor, agrees):
    result = verify(computing(lambda x: x, dtype), computing(lambda x: x * factor, dtype))
    assert only_finding(result).verdict is (Verdict.SAME if agrees else Verdict.MISMATCH)


def test_integers_and_strings_have_to_be_equal():
    big = 10**9
    assert verify(
        computing(lambda x: x + big, tf.int64), computing(lambda x: x + big + 1, tf.int64)
    ).mismatches
    lower, upper = (computing(case, tf.string, ()) for case in (tf.strings.lower, tf.strings.upper))
    assert verify(lower, upper).mismatches
    assert not verify(lower, lower).mismatches


def test_a_result_that_is_all_rounding_noise_is_no_mismatch():
    def centred(x, order):
        return tf.reduce_sum((x - tf.reduce_mean(x, 1, keepdims=True))[:, ::order], 1)

    forward, backward = (computing(lambda x, o=o: centred(x, o), shape=(50, 40)) for o in (1, -1))
    assert only_finding(verify(forward, backward)).verdict is Verdict.ROUNDING


def test_unseeded_draws_are_compared_by_shape_and_seeded_ones_by_value():
    def noisy(shape, seed=None):
        return computing(lambda x: tf.random.normal(shape, seed=seed))

    assert only_finding(verify(noisy([4]), noisy([4]))).verdict is Verdict.SHAPE_ONLY
    assert only_finding(verify(noisy([4]), noisy([5]))).verdict is Verdict.MISMATCH
    assert only_finding(verify(noisy([4], 1), noisy([4], 1))).verdict is Verdict.SAME
    assert only_finding(verify(noisy([4], 1), noisy([4], 2))).verdict is Verdict.MISMATCH


def training(rate, resource, loss_trains=False):
    weights = v1.get_variable("w", [40, 2], use_resource=resource)
    loss = tf.reduce_mean(tf.tanh(v1.placeholder(tf.float32, [8, 40], "x") @ weights) ** 2)
    train = tf.group(v1.train.GradientDescentOptimizer(rate).minimize(loss), name="train")
    with tf.control_dependencies([train] if loss_trains else []):
        tf.identity(loss, "y")
    v1.global_variables_initializer()


@pytest.mark.parametrize("resource", [True, False])
def test_variables_are_compared_after_training_from_one_start(resource):
    original = graph_of(training, 0.1, resource)
    pruned = v1.graph_util.extract_sub_graph(original, ["train"])
    same = verify(original, pruned, fetches=(), keep=("train",))
    assert {each.name: each.verdict for each in same.findings} == {
        "train": Verdict.SAME,
        "variable w, after 3 steps": Verdict.SAME,
    }
    faster = verify(original, graph_of(training, 0.2, resource), fetches=(), keep=("train",))
    assert [each.name for each in faster.mismatches] == ["variable w, after 3 steps"]


def test_a_fetch_that_gains_an_effect_is_caught():
    result = verify(graph_of(training, 0.1, True), graph_of(training, 0.1, True, True))
    assert "variable w, after 3 steps" in [each.name for each in result.mismatches]


def test_a_kept_random_initializer_does_not_make_the_steps_random():
    original, faster = (graph_of(training, rate, True) for rate in (0.1, 0.2))
    result = verify(original, faster, fetches=(), sinks=("init", "train"))
    assert {each.name: each.verdict for each in result.findings if "variable" in each.name} == {
        "variable w, as initialized": Verdict.SHAPE_ONLY,
        "variable w, after 3 steps": Verdict.MISMATCH,
    }


def test_a_table_is_filled_though_the_rewrite_pruned_its_initializer():
    def look_up(x):
        pairs = tf.lookup.KeyValueTensorInitializer(["clay", ""], [1, 2])
        return tf.lookup.StaticHashTable(pairs, 0).lookup(x)

    original = computing(look_up, tf.string)
    result = verify(original, v1.graph_util.extract_sub_graph(original, ["y"]))
    assert only_finding(result).verdict is Verdict.SAME


def test_seeded_values_narrow_until_the_original_accepts_them():
    original = computing(lambda x: tf.gather([1.0, 2.0], x), tf.int32)
    assert only_finding(verify(original, original)).verdict is Verdict.SAME
    assert verify(computing(tf.math.log), computing(lambda x: tf.math.log(x / 2))).mismatches


def test_a_fused_relu_does_not_hide_a_nan_that_seeded_values_cause():
    def layer(x, activation):
        return activation(tf.nn.bias_add(tf.sqrt(x) @ tf.ones([40, 8]), tf.ones([8])))

    original = computing(lambda x: layer(x, tf.nn.relu))
    unfused = computing(lambda x: layer(x, lambda y: (y + tf.abs(y)) / 2))
    assert only_finding(verify(original, unfused)).verdict is Verdict.SAME


def test_a_dropped_check_is_caught_with_inputs_that_trip_it():
    checked, unchecked = computing(lambda x: tf.debugging.check_numerics(x, "")), computing(tf.abs)
    inputs = {"x": np.full((1, 40), np.inf)}
    assert "the original raises InvalidArgumentError" in (
        only_finding(verify(checked, unchecked, inputs=inputs)).detail
    )
    both = verify(checked, checked, inputs=inputs)
    assert only_finding(both).verdict is Verdict.SAME_ERROR
    assert not both.is_complete


def test_nothing_but_nan_is_not_agreement():
    original = computing(lambda x: x * np.nan)
    result = verify(original, original)
    assert only_finding(result).verdict is Verdict.NOT_COMPARED
    assert not result.is_complete


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"xx": np.ones((1, 40))}, "'xx' is not a feed"),
        ({"x": np.ones((1, 41), int)}, r"int64\[1, 41\], which does not fit int8\[\?,40\]"),
        ({"x": np.full((1, 40), 300)}, "does not fit int8"),
        ({"x:0": np.full((1, 40), "1")}, "does not fit int8"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(inputs, message):
    graph = computing(tf.negative, tf.int8)
    with pytest.raises(InvalidInput, match=message):
        verify(graph, graph, inputs=inputs)


@tf.function(autograph=False)
def write_in_a_function(path):
    tf.io.write_file(path, "text")


WRITERS = {
    "save": lambda path: tf.raw_ops.SaveV2(
        prefix=path, tensor_names=["a"], shape_and_slices=[""], tensors=[1.0]
    ),
    "write": lambda path: tf.io.write_file(path, "text"),
    "print": lambda path: tf.print("text", output_stream=f"file://{path}"),
    "call": write_in_a_function,
}


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_nothing_that_writes_a_file_is_run(writer, tmp_path):
    def build(y_writes):
        writer(str(tmp_path / "written"))
        sink = tf.group(v1.get_default_graph().get_operations()[-1], name="sink")
        with tf.control_dependencies([sink] if y_writes else []):
            tf.identity(1.0, "y")

    graph = graph_of(build, False)
    as_a_sink = verify(graph, graph, sinks=("sink",))
    assert [each.verdict for each in as_a_sink.findings] == [Verdict.SAME, Verdict.NOT_COMPARED]
    assert as_a_sink.is_complete
    assert not verify(graph, graph, keep=("sink",)).is_complete
    assert verify(graph, graph_of(build, True)).mismatches
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_op_is_named_and_the_rest_is_compared():
    graph = computing(tf.tanh)
    graph.node.add(name="vendor", op="VendorOp", input=["y"])
    same, skipped = verify(graph, graph, sinks=("vendor",)).findings
    assert same.verdict is Verdict.SAME
    assert "the VendorOp op 'vendor', and this TensorFlow does not have it" in skipped.detail


def test_a_batch_norms_scratch_output_is_not_compared():
    def normalize():
        x, ones = v1.placeholder(tf.float32, [1, 2, 2, 1], "x"), tf.ones([1])
        tf.raw_ops.FusedBatchNormV3(x=x, scale=ones, offset=ones, mean=[], variance=[], name="y")

    graph = graph_of(normalize)
    findings = verify(graph, graph, fetches=("y:0", "y:5")).findings
    assert [each.verdict for each in findings] == [Verdict.SAME, Verdict.NOT_COMPARED]


def step_function(rate):
    @tf.function(autograph=False)
    def step(x, first, second):
        update = tf.raw_ops.AssignAddVariableOp(resource=first, value=rate * x)
        with tf.control_dependencies([update]):
            return tf.raw_ops.ReadVariableOp(resource=second, dtype=tf.float32)

    handle = tf.TensorSpec([], tf.resource)
    function = step.get_concrete_function(tf.TensorSpec([4]), handle, handle).function_def
    function.signature.name = "step"
    return function


@pytest.mark.parametrize(
    ("rate", "aliases", "mismatches"),
    [
        (1, (), []),
        (2, (), ["variable first, after 3 steps"]),
        (2, ("1,2",), ["function/result:0", "variable first, after 3 steps"]),
    ],
)
def test_a_function_is_called_with_arguments_built_from_its_specs(rate, aliases, mismatches):
    args = ("float32[4]", "resource:float32[4]", "resource:float32[4]")
    rewrite = v1.GraphDef(library={"function": [step_function(rate)]})
    result = verify_rewrite(
        step_function(1).SerializeToString(),
        Options(input_format="function_def", args=args, aliases=aliases),
        Report(function="step"),
        rewrite.SerializeToString(),
    )
    assert [each.name for each in result.mismatches] == mismatches
    assert result.is_complete
