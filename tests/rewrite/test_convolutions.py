"""The forms in which convolutions and their gradients compile for a CPU."""

import numpy as np
import pytest
import tensorflow as tf

from tests.loops.running import assert_same, assert_whole, normal

GEOMETRIES = [
    ((9, 8), (3, 3), 1, "SAME"),
    ((9, 8), (3, 3), 2, "SAME"),
    ((8, 11), (2, 5), 3, "VALID"),
    ((7, 8), (1, 1), 2, "VALID"),
    ((5, 6), (1, 1), 3, "SAME"),
    ((1, 2), (5, 5), 2, "SAME"),
    ((18, 17), (3, 2), 2, "VALID"),
]


def with_gradients(convolve, image, window, stride, padding, channels, of):
    def block(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = convolve(x, w, [1, stride, stride, 1], padding)
            loss = tf.reduce_sum(tf.sin(y))
        return y, tape.gradient(loss, [x, w][:of])

    return assert_same(block, normal(2, *image, 4), normal(*window, 4, channels))


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_convolution_gives_the_same_numbers_as_a_product(geometry):
    (result,) = with_gradients(tf.nn.conv2d, *geometry, channels=3, of=2).results
    assert b"Conv2DBackpropFilter" not in result.programs[0].function


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_depthwise_one_does_as_a_sum(geometry):
    rewritten = with_gradients(tf.nn.depthwise_conv2d, *geometry, channels=1, of=1)
    assert_whole(rewritten)
    assert b"Depthwise" not in rewritten.results[0].programs[0].function


def test_so_does_one_with_a_group_for_each_channel():
    def block(x, w):
        return tf.nn.conv2d(tf.tanh(x), w, 2, "SAME")

    rewritten = assert_same(block, normal(2, 48, 47, 8), normal(3, 3, 1, 8))
    assert_whole(rewritten)
    assert b"Conv2D" not in rewritten.results[0].programs[0].function


@pytest.mark.parametrize(("convolve", "channels"), [(tf.nn.conv2d, 3), (tf.nn.depthwise_conv2d, 1)])
def test_an_infinite_weight_meets_the_padding_as_in_tensorflow(convolve, channels):
    def block(x, w, gradient):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = convolve(x, w, [1, 1, 1, 1], "SAME")
        return y, tape.gradient(y, x, gradient)

    weights = np.array(normal(3, 3, 4, channels))
    weights[0, 0, 0, 0] = np.inf
    gradient = normal(1, 4, 4, 3 if channels == 3 else 4)
    assert_same(block, normal(1, 4, 4, 4), tf.constant(weights), gradient)
