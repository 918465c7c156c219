"""What else compiles in a loop or a branch, and what the cost model leaves alone."""

import json

import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

import graphkiln_client as kiln
from tests.loops.running import assert_same, assert_whole, normal, rewritten
from tests.support.functions import assert_close, assert_steps_agree


def test_a_cache_that_is_updated_with_xlas_own_op():
    def decode(x):
        cache = tf.zeros([6, 4])
        for i in tf.range(8):
            cache = xla.dynamic_update_slice(cache, tf.tanh(x)[None], [i, 0])
            x += tf.reduce_sum(xla.dynamic_slice(cache, [i - 1, 0], [2, 4]), 0)
        return cache

    assert_whole(assert_same(decode, normal(4)))


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_takes_the_transpose_of_a_tied_embedding_into_itself(batch, transposed):
    def logits(x, embedding):
        return tf.matmul(x, tf.transpose(embedding), transpose_b=transposed)

    (result,) = assert_same(logits, normal(*batch, 1, 5), normal(5, 5)).results
    assert b"Transpose" not in result.programs[0].function


def nested(x, w):
    y = tf.tanh(x @ w)
    if tf.reduce_sum(x) > 0:
        return tf.exp(y) @ w if tf.reduce_max(x) > 2 else tf.sin(y * y)
    return tf.reshape(tf.sigmoid(y), tf.shape(x))


def switched(x, w):
    index = tf.cast(tf.reduce_max(x), tf.int32)
    return tf.switch_case(index, [lambda: tf.tanh(x @ w), lambda: tf.exp(x) * w, lambda: x @ w])


def looped(x, w):
    is_large = tf.reduce_max(x) > 2

    def step(i, x):
        x = tf.cond(i % 2 == 0, lambda: tf.tanh(x @ w), lambda: x * tf.sin(x))
        return i + 1, tf.cond(is_large, lambda: tf.cos(x * x), lambda: x)

    return tf.while_loop(lambda i, _: i < 4, step, (0, x), maximum_iterations=4)[1]


@pytest.mark.parametrize("model", [nested, switched, looped])
def test_the_gradient_of_a_branch(model):
    w = tf.Variable(normal(3, 3))
    model = tf.autograph.to_graph(model)

    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(model(x, w) ** 2)
        return tape.gradient(loss, [x, w])

    ours, plain = rewritten(gradients), tf.function(gradients)
    for shift in (-1.0, 0.2, 1.2, 3.0):
        list(map(assert_close, ours(normal(3, 3) + shift), plain(normal(3, 3) + shift)))
    assert_whole(ours)


def test_an_optional_that_may_be_empty_still_raises():
    def unwrap(x):
        spec = tf.TensorSpec([2])
        optional = tf.experimental.Optional
        chosen = tf.cond(x[0] > 0, lambda: optional.from_value(x), lambda: optional.empty(spec))
        return chosen.get_value() * 2

    with pytest.raises(tf.errors.InvalidArgumentError):
        assert_same(unwrap, tf.ones(2), policy="all")(-tf.ones(2))


@pytest.mark.parametrize("runtime", ["artifact", "launch"])
@pytest.mark.parametrize("stops_early", [False, True])
def test_the_body_of_a_loop_over_a_dataset(server, runtime, stops_early, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def build():
        w = tf.Variable(normal(8, 8))

        def epoch(dataset):
            total = 0.0
            for x in dataset:
                total += train(x)
            return total

        def part_of_an_epoch(dataset):
            total = 0.0
            for x in dataset:
                total += train(x)
                if total > 1.5:
                    break
            return total

        def train(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(tf.tanh(x @ w) - 1))
            w.assign_sub(0.1 * tape.gradient(loss, w))
            return loss

        dataset = tf.data.Dataset.from_tensor_slices(normal(22, 8)).batch(6)
        return part_of_an_epoch if stops_early else epoch, [(dataset,)] * 2, [w]

    wrap = kiln.function(server=server.grpc, runtime=runtime, fallback=False)
    ours, _ = assert_steps_agree(build, wrap)
    assert ours.calls == {runtime: 2}
    assert json.loads(ours.explain().to_json())["flops"]["percent"] == 100
    if runtime == "artifact":
        assert set(ours.cluster_runs) == {"artifact"}


@pytest.mark.parametrize("count", [0, 5])
def test_nested_loops_over_datasets_keep_their_order_of_effects(count):
    def build():
        seen, w = tf.Variable(1.0), tf.Variable(normal(3, 3))

        def run(x):
            rows = tf.data.Dataset.range(count).map(lambda i: (tf.cast(i, tf.float32) * seen, "a"))
            for scale, text in rows:
                for row in tf.data.Dataset.from_tensor_slices(x):
                    w.assign_add(tf.tanh(w @ w) * row * scale)
                seen.assign_add(tf.cast(tf.strings.length(text), tf.float32))
            return w + rows.reduce(0.0, lambda total, row: total + row[0])

        return run, [(normal(2, 3),)] * 2, [seen, w]

    ours, _ = assert_steps_agree(build, rewritten)
    assert not {"ScanDataset", "ReduceDataset"} & {e.op for e in ours.results[0].report.host_ops}


def test_a_loop_whose_seeded_draws_start_again_with_each_call_is_left_to_tf_data():
    def total(x):
        for _ in tf.data.Dataset.range(3):
            x = tf.tanh(x @ x + tf.random.normal([3], seed=1))
        return x

    ours, _ = assert_steps_agree(lambda: (total, [(normal(3, 3),)] * 2, []), rewritten)
    assert "does not count that work" in ours.results[0].report.groups[0].cure


def test_work_that_is_hidden_in_a_dataset_is_not_called_settled():
    def total(x):
        squares = tf.data.Dataset.from_tensor_slices(x).map(lambda row: tf.tanh(row @ row))
        return squares.reduce(0.0, lambda sum, each: sum + tf.reduce_sum(each))

    cures = [each.cure for each in assert_same(total, normal(3, 4, 4)).results[0].report.groups]
    assert "does not count that work" in cures[0]
    assert not any("Nothing needs changing" in each for each in cures)


def test_a_sparse_update_is_in_the_cluster_and_in_place():
    def build():
        table = tf.Variable(normal(50_000, 4))

        def step(ids):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.square(tf.gather(table, ids) @ normal(4, 4)))
            rows = tape.gradient(loss, table)
            table.scatter_sub(tf.IndexedSlices(0.1 * rows.values, rows.indices))
            return loss

        return (
            step,
            [(tf.constant(ids),) for ids in ([1, 1, 7], [3, 50_000, 0], [4, 5, 6])],
            [table],
        )

    ours, _ = assert_steps_agree(build, rewritten)
    assert {each.code for each in ours.results[0].report.host_ops} <= {"guard", "hoisted"}
    assert [each.in_place for each in ours.results[0].report.clusters] == [True]


def looking_up(size, depth):
    keys = tf.range(size, dtype=tf.int64)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, normal(size)), 0.0)
    w = normal(size, size) / size

    def run(x):
        for _ in tf.range(3):
            for _ in range(depth):
                x = tf.tanh(x @ w) * 0.5 + x
            x += table.lookup(tf.argmax(x, 1))[:, None]
        return x

    return run, normal(size, size)


@pytest.mark.parametrize(
    ("size", "depth", "policy", "is_clustered"),
    [(8, 1, "fast", False), (8, 1, "all", True), (8, 40, "fast", True), (512, 1, "fast", True)],
)
def test_a_loop_on_the_host_gets_only_the_clusters_that_pay(size, depth, policy, is_clustered):
    (result,) = assert_same(*looking_up(size, depth), policy=policy).results
    assert bool(result.report.clusters) == is_clustered


def test_host_ops_are_still_optimized(server, tmp_path, monkeypatch):
    """TensorFlow's optimizer runs equal stateless ops once."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    calls = []

    def step(x):
        y = tf.tanh(x @ x)
        with kiln.host():
            twice = [
                tf.raw_ops.PyFuncStateless(input=[y], token=token, Tout=[y.dtype]) for _ in "ab"
            ]
            return twice[0][0] + twice[1][0]

    with tf.Graph().as_default() as holder:
        made = tf.numpy_function(lambda y: calls.append(y) or y, [0.0], tf.float32, stateful=False)
    token = made.op.get_attr("token")
    ours = kiln.function(step, server=server.grpc, fallback=False)
    assert_close(ours(normal(4, 4)), 2 * tf.tanh(normal(4, 4) @ normal(4, 4)))
    assert (len(calls), ours.calls) == (1, {"artifact": 1})
    del holder
