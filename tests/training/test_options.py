"""A kiln function keeps what a tf.function has: its options, and being copied."""

import copy

import cloudpickle
import numpy as np
import pytest
import tensorflow as tf

import graphkiln_client as kiln
from tests.support.functions import assert_close
from tests.training.test_failures import PAST_THE_END, X, layer, look_up

pytestmark = pytest.mark.filterwarnings("error::graphkiln_client.KilnWarning")


def test_wrapping_a_tf_function_keeps_jit_compile(compiled, runtime):
    function = compiled(tf.function(look_up, jit_compile=True), policy="fast")
    assert function(PAST_THE_END).numpy().tolist() == [2, 6]
    assert function.calls == {runtime: 1}


def test_wrapping_keeps_its_other_options(compiled):
    function = compiled(tf.function(layer, reduce_retracing=True))
    for count in range(1, 5):
        function(tf.ones([count, 2]))
    assert function.experimental_get_tracing_count() == 2
    with pytest.raises(TypeError, match="symbolic"):
        compiled(tf.function(lambda x: x if x > 0 else -x, autograph=False))(tf.constant(1))


def test_an_option_that_is_given_wins_over_the_wrapped_ones(compiled):
    function = compiled(tf.function(look_up, jit_compile=True), jit_compile=False)
    with pytest.raises(tf.errors.InvalidArgumentError):
        function(PAST_THE_END)


def test_jit_compile_takes_host_ops_in_a_graph_and_past_the_bound(compiled, runtime):
    function = compiled(
        lambda x: tf.strings.to_number(tf.strings.as_string(x @ X)) @ X,
        jit_compile=True,
        max_shapes=2,
    )
    assert_close(tf.function(lambda x: function(x))(X), X @ X @ X)
    for x in (X[:1], np.tile(X, (2, 1))):
        assert_close(function(x), x @ X @ X)
    assert function.calls == {"traced": 1, runtime: 1, "uncompiled": 1}


@pytest.mark.parametrize("way", ["artifact", "disabled"])
@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("twin", [copy.deepcopy, lambda f: cloudpickle.loads(cloudpickle.dumps(f))])
def test_it_can_be_copied_and_pickled(server, monkeypatch, twin, is_traced, way):
    if way == "disabled":
        monkeypatch.setenv("GRAPHKILN_DISABLE", "1")
    function = kiln.function(lambda x: tf.tanh(x @ x), server=server.grpc, fallback=False)
    if is_traced and way == "artifact":
        function(X)
    other = twin(function)
    assert_close(other(X), np.tanh(X @ X))
    assert other.calls == {way: 1}
