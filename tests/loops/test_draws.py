"""Random draws compile, and give TensorFlow's numbers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.loops.running import assert_same, assert_whole, rewritten
from tests.support.functions import assert_close

SEEDS = [
    tf.constant([1, 2]),
    tf.constant([-7, 2**31 - 1]),
    tf.constant([2**40 + 3, -(2**50)], tf.int64),
]
SHAPES = [[], [0, 3], [7], [3, 5, 2]]
random = tf.random


def same_for_each_seed(draw):
    ours, plain = rewritten(draw, policy="all"), tf.function(draw)
    for seed in SEEDS:
        for pair in zip(ours(seed), tf.nest.flatten(plain(seed)), strict=True):
            assert_close(*pair)
    assert_whole(ours)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_floats(dtype):
    def draw(seed):
        drawn = [random.stateless_truncated_normal([67, 3], seed, dtype=dtype)]
        for shape in SHAPES:
            drawn.append(random.stateless_uniform(shape, seed, dtype=dtype))
            drawn.append(random.stateless_normal(shape, seed, dtype=dtype))
        return [tf.cast(each, tf.float64) if dtype == tf.bfloat16 else each for each in drawn]

    same_for_each_seed(draw)


def test_integers_and_what_is_made_of_them():
    def draw(seed):
        return [
            random.stateless_uniform([9], seed, -3, 1000, tf.int32),
            random.stateless_uniform([9], seed, -(2**31), 2**31 - 1, tf.int32),
            random.stateless_uniform([3, 3], seed, -(2**62), 2**63 - 1, tf.int64),
            *(random.stateless_uniform([5], seed, None, None, e) for e in (tf.int32, tf.uint64)),
            random.split(seed, 3),
            random.fold_in(seed, 5),
            tf.nn.experimental.stateless_dropout(tf.ones([6, 7]), 0.3, seed),
        ]

    same_for_each_seed(draw)


@pytest.mark.parametrize("shape", [(1, 5000), (5, 40)])
def test_categories(shape):
    logits = np.random.default_rng(0).standard_normal(shape).astype(np.float32) * 3
    logits[0, :3] = np.nan, np.inf, -np.inf
    logits[1:2] = -np.inf
    same_for_each_seed(lambda seed: random.stateless_categorical(logits, 7, seed))


def test_categories_that_depend_on_the_number_of_threads_stay_on_the_host():
    def draw(logits):
        return random.stateless_categorical(logits, 1, [1, 2])

    (result,) = assert_same(draw, tf.zeros([64, 1000]), policy="all").results
    assert "threads" in result.report.host_ops[0].reason


def test_a_counter_carries_into_its_high_half():
    def draw(counter):
        key = tf.constant([3], tf.uint64)
        ops = tf.raw_ops.StatelessTruncatedNormalV2, tf.raw_ops.StatelessRandomUniformV2
        return [op(shape=[40], key=key, counter=counter, alg=1) for op in ops]

    assert_whole(assert_same(draw, tf.constant([2**64 - 2, 8], tf.uint64), policy="all"))


def test_generators_keep_their_sequences_through_a_loop():
    def build():
        generator, seeds = random.Generator.from_seed(5), keras.random.SeedGenerator(6)

        def walk(x):
            for _ in tf.range(4):
                x += (
                    generator.normal([3]) + generator.uniform([3]) + generator.truncated_normal([3])
                )
                x += tf.cast(generator.uniform([3], 0, 9, tf.int32), tf.float32)
                x = keras.random.dropout(x, 0.2, seed=seeds) + keras.random.normal([3], seed=seeds)
            return x

        return walk, [generator.state, seeds.state]

    (first, plain_states), (second, states) = build(), build()
    plain, ours = tf.function(first), rewritten(second)
    for _ in range(3):
        assert_close(ours(tf.zeros(3))[0], plain(tf.zeros(3)))
    for pair in zip(states, plain_states, strict=True):
        assert_close(*(each.numpy() for each in pair))
    assert_whole(ours)


@pytest.fixture
def no_global_seed():
    tf.random.set_seed(None)


@pytest.mark.usefixtures("no_global_seed")
def test_unseeded_draws_are_fresh_at_each_place_iteration_and_call():
    def draw():
        rows = tf.TensorArray(tf.float64, 6, element_shape=[2, 500])
        for i in tf.range(6):
            first = random.uniform([500], dtype=tf.float64)
            second = random.uniform([500], dtype=tf.float64) if i % 2 == 0 else first + 1
            rows = rows.write(i, [first, second])
        others = random.normal([4000]), random.uniform([4000], 2, 5, tf.int32)
        return rows.stack(), *others, random.categorical([[0.0, np.log(3), -np.inf]], 4000)

    ours = rewritten(draw)
    (first, normal, integers, categories), (second, *_) = ours(), ours()
    assert_whole(ours)
    assert len(np.unique([first, second])) == 2 * 6 * 2 * 500
    np.testing.assert_allclose([np.mean(normal), np.std(normal)], [0, 1], atol=0.15)
    assert set(integers.numpy()) == {2, 3, 4}
    np.testing.assert_allclose(np.mean(categories), 0.75, atol=0.06)
    # XLA's own generator would give every process the same numbers.
    library = tf.compat.v1.GraphDef.FromString(ours.results[0].graph).library
    makers = {n.op for f in library.function for n in f.node_def if "seed2" in n.attr}
    assert makers == {"RandomUniformInt"}


def test_a_seeded_stateful_draw_keeps_its_sequence():
    def draw(x):
        for _ in tf.range(3):
            # Or the iterations would race for the sequence, in plain TensorFlow too.
            tf.autograph.experimental.set_loop_options(parallel_iterations=1)
            x = tf.tanh(x + random.normal([4], seed=3))
        return x

    ours, plain = rewritten(draw, policy="all"), tf.function(draw)
    for _ in range(2):
        assert_close(ours(tf.zeros(4))[0], plain(tf.zeros(4)))
