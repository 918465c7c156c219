"""`kiln.function` does what `tf.function` does."""

import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphkiln_client as kiln
from graphkiln_client._function.chooser import Chooser
from tests.support.functions import assert_close, assert_steps_agree

pytestmark = pytest.mark.filterwarnings("error::graphkiln_client.KilnWarning")

X = np.float32([[0.5, -1], [2, 0.25]])


def rows(count):
    return tf.constant(np.random.RandomState(count).randn(count, 2), tf.float32)


def test_arguments_and_results_may_be_nested(compiled, runtime):
    def function(batch, scale=2.0):
        y = tf.tanh(batch["x"] @ batch["more"][0]) * scale
        return {"y": y, "parts": (tf.reduce_sum(batch["more"][1].to_tensor()), None)}

    batch = {"x": tf.constant(X), "more": [X, tf.ragged.constant([[1.0], [2.0, 3.0]])]}
    ours = compiled(function)
    tf.nest.map_structure(assert_close, ours(batch, scale=3.0), tf.function(function)(batch, 3.0))
    assert ours.calls == {runtime: 1}


def test_each_instance_of_a_class_has_its_own_method(compiled, runtime):
    class Model:
        def __init__(self, weights):
            self.weights = tf.Variable(weights)

        @compiled
        def apply(self, x):
            """Multiplies."""
            return x @ self.weights

    first, second = Model(X), Model(2 * X)
    assert_close(first.apply(X), X @ X)
    assert_close(second.apply(X), 2 * X @ X)
    assert (first.apply.calls, first.apply.__doc__) == ({runtime: 1}, "Multiplies.")
    alive = weakref.ref(first.weights)
    del first
    gc.collect()
    assert alive() is None


def optimizer_step(policy="float32"):
    def build():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.layers.Dense(4, "tanh", dtype=policy) for _ in range(2)])
        model.build((None, 2))
        optimizer = keras.optimizers.Adam(0.05)
        if policy != "float32":
            # So large that the first steps overflow, and are skipped.
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=2.0**19)

        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(tf.cast(model(x), tf.float32) - 0.5))
                scaled = optimizer.scale_loss(loss)
            weights = model.trainable_variables
            optimizer.apply(tape.gradient(scaled, weights), weights)
            return loss, tf.convert_to_tensor(optimizer.variables[0]), optimizer.scale_loss(1.0)

        return step, [(rows(4),)] * 6, model.trainable_variables

    return build


def test_an_optimizer_may_create_its_slots_on_the_first_call(compiled, runtime):
    function, steps = assert_steps_agree(optimizer_step(), compiled)
    assert function.calls == {runtime: steps}


def test_mixed_precision_skips_the_same_steps(compiled, runtime):
    seen = []
    for wrap in (tf.function, compiled):
        step, calls, _ = optimizer_step("mixed_float16")()
        function = wrap(step)
        seen.append(np.float32([function(*args) for args in calls]))
    assert function.calls == {runtime: len(calls)}
    losses, scales = seen[0][:, 0], seen[0][:, 2]
    assert scales[-1] < scales[0]
    assert losses[-1] < losses[0]
    np.testing.assert_allclose(seen[1], seen[0], rtol=2e-2)


def test_a_variable_may_be_initialized_from_an_argument(compiled):
    def build():
        made = []

        def step(x):
            if not made:
                made.append(tf.Variable(x @ x))
            return made[0].assign_add(x @ x)

        return step, [(tf.constant(X),)] * 3, []

    assert_steps_agree(build, compiled)


def test_sizes_past_the_bound_run_uncompiled(compiled, runtime, server):
    function = compiled(
        lambda x: tf.tanh(x @ X) / tf.cast(tf.shape(x)[0], tf.float32),
        input_signature=[tf.TensorSpec([None, 2])],
        max_shapes=2,
    )
    for count in (1, 2, 1):
        function(rows(count))
    compiles = server.metric("graphkiln_xla_compiles_total")
    for count in (3, 4, 2):
        assert_close(function(rows(count)), np.tanh(rows(count) @ X) / count)
    assert function.calls == {runtime: 4, "uncompiled": 2}
    assert server.metric("graphkiln_xla_compiles_total") == compiles


def test_fed_sizes_are_bounded_too(compiled, runtime):
    total = tf.Variable(0.0)

    def function(x, shape):
        total.assign_add(1.0)
        return tf.reshape(tf.sin(x), shape)

    ours = compiled(function, max_shapes=2)
    for shape in ([1, 4], [4, 1], [2, 2], [1, 4]):
        assert_close(ours(X, tf.constant(shape)), np.sin(X).reshape(shape))
    counted = ours.calls if runtime == "launch" else ours.cluster_runs
    assert (counted, total.numpy()) == ({runtime: 3, "uncompiled": 1}, 4)


def test_a_seeded_sequence_goes_on_across_shapes(compiled):
    def function(x):
        return (x @ X) * tf.random.uniform(tf.shape(x), seed=3)

    signature = [tf.TensorSpec([None, 2])]
    plain = tf.function(function, input_signature=signature)
    ours = compiled(function, input_signature=signature, max_shapes=2)
    for count in (1, 2, 3, 1):
        assert_close(ours(rows(count)), plain(rows(count)))


def test_it_runs_inside_another_function(compiled, runtime):
    def build(wrap):
        total = tf.Variable(X)

        @wrap
        def inner(x):
            total.assign_add(tf.matmul(x, x, transpose_a=True))
            return x @ total

        @tf.function(input_signature=[tf.TensorSpec([None, 2])])
        def outer(x):
            for _ in tf.range(2):
                x = tf.tanh(inner(x))
            return x, total.read_value()

        return inner, outer

    (inner, ours), (_, plain) = build(compiled), build(tf.function)
    for count in (2, 3):
        tf.nest.map_structure(assert_close, ours(rows(count)), plain(rows(count)))
    assert set(inner.calls) == {"traced"}
    assert inner.cluster_runs == ({"artifact": 4} if runtime == "artifact" else {})


@pytest.mark.parametrize("outer", ["kiln", "jit_compile"])
def test_a_function_that_is_compiled_whole_takes_it_in(compiled, outer):
    inner = compiled(lambda x: tf.tanh(x @ x))
    wrap = compiled if outer == "kiln" else tf.function(jit_compile=True)
    assert_close(wrap(lambda x: inner(x) @ x)(X), np.tanh(X @ X) @ X)
    assert inner.cluster_runs == {}


@pytest.mark.parametrize("where", ["eagerly", "in a graph", "around a graph", "twice"])
def test_gradients_go_through_it(compiled, runtime, where):
    weights = tf.Variable(X)

    def gradients(wrap):
        inner = wrap(lambda x: tf.reduce_sum(tf.tanh(x @ weights) ** 2))
        function = tf.function(lambda x: inner(x)) if where == "around a graph" else inner

        def first(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x)
            return tape.gradient(y, [x, weights])

        def second(x):
            with tf.GradientTape() as tape:
                y = first(x)
            return tape.gradient(y, [weights])

        run = {"in a graph": tf.function(first), "twice": second}.get(where, first)
        return inner, run(tf.constant(X))

    (inner, actual), (_, expected) = gradients(compiled), gradients(tf.function)
    tf.nest.map_structure(assert_close, actual, expected)
    if runtime == "artifact" and where in ("eagerly", "in a graph"):
        assert inner.cluster_runs == {"artifact": 2}


def test_an_inner_jit_function_is_split_at_its_host_op(compiled, runtime):
    @tf.function(jit_compile=True)
    def inner(x):
        return tf.strings.to_number(tf.strings.as_string(x @ x)) @ x

    function = compiled(lambda x: inner(x))
    assert_close(function(X), X @ X @ X)
    assert len(function.explain().clusters) == 2


def test_a_declared_shape_lets_the_math_after_a_py_function_compile(compiled):
    def function(x):
        y = tf.numpy_function(np.sort, [x], tf.float32)
        y.set_shape(x.shape)
        return y @ x

    ours = compiled(function)
    assert_close(ours(X), np.sort(X) @ X)
    assert [each.op for each in ours.explain().host_ops] == ["PyFunc"]


def test_marked_ops_stay_on_the_host_and_are_explained(compiled):
    @compiled
    def function(x):
        with kiln.host():
            y = tf.matmul(x, x, name="kept")
        return y @ x

    assert_close(function(X), X @ X @ X)
    report = function.explain()
    assert [(each.node, each.code) for each in report.host_ops] == [("kept", "marked")]
    assert f"{__file__}:{function.python_function.__code__.co_firstlineno + 3}" in str(report)


def test_a_module_that_holds_one_is_saved_as_plain_tensorflow(compiled, tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(X)
    module.apply = compiled(lambda x: x @ module.weights, [tf.TensorSpec([2, 2])])
    module.apply(X)
    tf.saved_model.save(module, tmp_path / "model")
    assert b"XlaLaunch" not in (tmp_path / "model/saved_model.pb").read_bytes()
    loaded = tf.saved_model.load(tmp_path / "model")
    assert_close(loaded.apply(X), X @ X)


def test_an_unknown_option_is_refused():
    with pytest.raises(ValueError, match="runtime must be 'artifact' or 'launch', not 'fast'"):
        kiln.function(runtime="fast")


def test_repeated_calls_still_tell_their_arguments_apart(compiled):
    def function(pair, scale=2.0):
        first, second = pair.values() if isinstance(pair, dict) else pair
        return first @ tf.cast(second, tf.float32) * scale

    plain, ours = tf.function(function), compiled(function)
    x, y = tf.constant(X), tf.constant(X.T)
    calls = [((x, x),), ((x, y),), ([y, x],), ((x, tf.cast(y, tf.int32)),), ((x, y), 3.0)]
    calls += [({"b": x, "a": y},), ({"b": y, "a": x},), ((rows(3), y),)]
    for args in calls * 3:
        assert_close(ours(*args), plain(*args))
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = ours((x, y))
    assert_close(tape.gradient(result, x), 2 * tf.ones([2, 2]) @ X)


def test_a_graph_that_calls_it_can_be_saved_once_it_is_traced(compiled, tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(X)
    inner = compiled(lambda x: tf.tanh(x @ module.weights))
    traced = tf.function(lambda x: inner(x)).get_concrete_function(tf.TensorSpec([2, 2]))
    tf.saved_model.save(module, tmp_path / "model", traced)
    loaded = tf.saved_model.load(tmp_path / "model")
    assert_close(*loaded.signatures["serving_default"](tf.constant(X)).values(), np.tanh(X @ X))


def test_no_python_runs_in_a_step_whose_shapes_are_known_again(compiled, monkeypatch):
    inner = compiled(lambda x: tf.tanh(x @ X))
    outer = tf.function(lambda x: inner(x), input_signature=[tf.TensorSpec([None, 2])])
    for count in (1, 2):
        outer(rows(count))
    monkeypatch.setattr(Chooser, "__call__", None)
    for count in (2, 1):
        assert_close(outer(rows(count)), np.tanh(rows(count) @ X))


def test_a_cluster_before_a_loop_with_clusters_returns(compiled, runtime):
    def build():
        weights, mean = tf.Variable(tf.eye(512) * 0.5), tf.Variable(tf.zeros([512]))

        def step(x, turns):
            x = tf.tanh(x @ weights)
            mean.assign_add(tf.reduce_mean(x, 0))
            for _ in tf.range(turns):
                x = tf.tanh(tf.strings.to_number(tf.strings.as_string(x @ weights)) @ weights)
                weights.assign(weights * 0.99)
            return x

        return step, [(tf.ones([2, 512]), tf.constant(3))] * 5, [weights, mean]

    function, steps = assert_steps_agree(build, compiled)
    assert function.calls == {runtime: steps}
