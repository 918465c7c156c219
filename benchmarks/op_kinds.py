"""Single ops under XLA and on TensorFlow's CPU kernels, for the list that policy=fast keeps."""

import statistics
import time

import tensorflow as tf

SECONDS = 0.5


def convolution(forward, images, kernel, strides):
    """The op and its two gradients."""

    def gradient(which):
        return lambda x, w, dy: tf.gradients(forward(x, w, strides, "SAME"), (x, w)[which], dy)

    x, w = tf.random.normal(images), tf.random.normal(kernel)
    dy = forward(x, w, strides, "SAME")
    yield "", lambda x, w: forward(x, w, strides, "SAME"), (x, w)
    yield ", input gradient", gradient(0), (x, w, dy)
    yield ", filter gradient", gradient(1), (x, w, dy)


def kinds():
    convolutions = {
        "Conv2D, 3 channels": (tf.nn.conv2d, (32, 32, 32, 3), (3, 3, 3, 16), [1] * 4),
        "Conv2D, 64 channels": (tf.nn.conv2d, (16, 28, 28, 64), (3, 3, 64, 64), [1] * 4),
        "Depthwise convolution": (tf.nn.depthwise_conv2d, (32, 32, 32, 16), (3, 3, 16, 1), [1] * 4),
        "Conv3D": (tf.nn.conv3d, (4, 16, 16, 16, 8), (3, 3, 3, 8, 16), [1] * 5),
    }
    for name, described in convolutions.items():
        for part, function, args in convolution(*described):
            yield name + part, function, args
    yield "MatMul", tf.matmul, [tf.random.normal((512, 512))] * 2
    yield "Cholesky", tf.linalg.cholesky, [tf.eye(256)]


def median_seconds(function, args):
    function(*args)
    seconds, until = [], time.perf_counter() + SECONDS
    while (started := time.perf_counter()) < until:
        function(*args)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


if __name__ == "__main__":
    print("| Op | XLA's time / TensorFlow's |\n|---|---|")
    for name, function, args in kinds():
        xla, plain = (
            median_seconds(tf.function(function, jit_compile=j), args) for j in (True, False)
        )
        print(f"| {name} | {xla / plain:.1f} |")
