"""Convolutions, pooling, normalization and losses, with their gradients."""

import numpy as np

from tests.edge_values.case import (
    FLOATS,
    Case,
    array,
    bf16,
    f16,
    f32,
    f64,
    i32,
    i64,
    inf,
    ints,
    nan,
    noise,
    rows,
    spiked,
    without_nan,
)

ONES, TWOS = [1, 1, 1, 1], [1, 2, 2, 1]


def cases():
    yield Case("SoftmaxCrossEntropyWithLogits", "one label", rows(f32), noise(14, 1) * 0)
    yield from _convolutions()
    yield from _pools()
    yield from _normalizations()
    yield from _losses()


def _convolutions():
    variants = [
        (f32, 6, {"strides": ONES, "padding": "SAME"}),
        (f32, 3, {"strides": TWOS, "padding": "SAME"}),
        (f32, 2, {"strides": TWOS, "padding": "VALID"}),
        (f32, 2, {"strides": ONES, "padding": "VALID", "dilations": TWOS}),
        (
            f32,
            5,
            {"strides": ONES, "padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 1, 0, 0]},
        ),
        *((dtype, 3, {"strides": TWOS, "padding": "SAME"}) for dtype in (f64, f16)),
    ]
    for dtype, size, attrs in variants:
        x, w = noise(2, 6, 6, 2, dtype=dtype), noise(3, 3, 2, 2, dtype=dtype)
        for forward, depth in [("Conv2D", 2), ("DepthwiseConv2dNative", 4)]:
            dy = noise(2, size, size, depth, dtype=dtype)
            yield Case(forward, "", x, w, **attrs)
            if "dilations" in attrs and forward != "Conv2D":
                continue  # The plain gradient kernels lack dilations.
            yield Case(f"{forward}BackpropInput", "", list(x.shape), w, dy, **attrs)
            yield Case(f"{forward}BackpropFilter", "", x, list(w.shape), dy, **attrs)
    x, w, same = noise(2, 6, 6, 2), noise(3, 3, 2, 2), {"strides": ONES, "padding": "SAME"}
    for op in ("Conv2D", "DepthwiseConv2dNative", "Conv"):
        yield Case(op, "nan input", spiked(x, nan, inf), w, **same)
    yield Case("Conv2D", "empty batch", x[:0], w, **same)
    yield Case("Conv2D", "groups", noise(1, 4, 4, 4), w, **same)
    yield Case("Conv2D", "", noise(1, 2, 4, 4), w, **same, data_format="NCHW")
    yield Case("Conv2D", "", noise(1, 4, 4, 2, dtype=i32), noise(3, 3, 2, 2, dtype=i32), **same)
    yield Case("Conv2DBackpropInput", "spatial sizes", [6, 6], w, x, **same)
    x, w, dy = noise(1, 4, 4, 4, 2), noise(2, 2, 2, 2, 3), noise(1, 2, 2, 2, 3)
    attrs = {"strides": [1, 2, 2, 2, 1], "padding": "SAME"}
    yield Case("Conv3D", "", spiked(x, nan), w, **attrs)
    yield Case("Conv3DBackpropInputV2", "", list(x.shape), w, dy, **attrs)
    yield Case("Conv3DBackpropFilterV2", "", x, list(w.shape), dy, **attrs)
    for dtype in (*FLOATS, i32):
        yield Case("BiasAdd", "", rows(dtype), noise(4, dtype=dtype))
        yield Case("BiasAddGrad", "", rows(dtype).T.copy())
    yield Case("BiasAddV1", "", rows(f32), noise(4))
    yield Case("BiasAdd", "", noise(2, 3, 4, 5), noise(3), data_format="NCHW")
    yield Case("BiasAddGrad", "", noise(2, 3, 4, 5), data_format="NCHW")


def _pools():
    window = {"ksize": TWOS, "strides": TWOS, "padding": "VALID"}
    for dtype in FLOATS:
        every = rows(dtype)
        for label, values in [("inf", without_nan(every)), ("nan", every)]:
            x = values.reshape(-1, 2, 2, 1)
            y, dy = x.max(axis=(1, 2), keepdims=True), np.ones_like(x[:, :1, :1])
            # For bfloat16, the plain kernels disagree on a window with nothing above -inf.
            pooled = x[(values > -inf).any(axis=1)] if dtype == bf16 else x
            yield Case("MaxPool", label, pooled, **window)
            yield Case("AvgPool", label, x, **window)
            if label != "nan":
                yield Case("MaxPoolGrad", label, x, y, dy, **window)
    yield Case("MaxPoolV2", "", rows(f32).reshape(-1, 2, 2, 1), TWOS, TWOS, padding="VALID")
    yield Case("MaxPool", "", rows(i32).reshape(-1, 2, 2, 1), **window)
    x = noise(2, 5, 5, 3)
    for padding, size in [("SAME", 3), ("VALID", 2)]:
        attrs = {"ksize": [1, 3, 3, 1], "strides": TWOS, "padding": padding}
        dy = noise(2, size, size, 3)
        yield Case("MaxPool", "overlapping", x, **attrs)
        yield Case("MaxPoolV2", "overlapping", x, [1, 3, 3, 1], TWOS, padding=padding)
        yield Case("AvgPool", "overlapping", x, **attrs)
        yield Case("MaxPoolGrad", "overlapping", x, dy, dy, **attrs)
        yield Case("MaxPoolGradV2", "overlapping", x, dy, dy, [1, 3, 3, 1], TWOS, padding=padding)
        yield Case("AvgPoolGrad", "overlapping", list(x.shape), spiked(dy, nan), **attrs)
    ties = np.random.RandomState(0).randint(3, size=(2, 7, 9, 3))
    for dtype in (f32, i32):
        tied, dy = ties.astype(dtype), np.arange(ties.size, dtype=dtype).reshape(ties.shape)
        attrs = {"ksize": TWOS, "strides": [1] * 4, "padding": "SAME"}
        yield Case("MaxPoolGrad", "ties", tied, dy, dy, **attrs)
        yield Case("MaxPoolGradV2", "ties", tied, dy, dy, TWOS, [1] * 4, padding="SAME")
    attrs = {**window, "padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 1, 0, 0]}
    yield Case("MaxPool", "", x, **attrs)
    yield Case("MaxPoolGrad", "", x, noise(2, 3, 3, 3), noise(2, 3, 3, 3), **attrs)
    yield Case("MaxPool", "depth", x, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID")
    attrs = {
        "ksize": [1, 1, 2, 2],
        "strides": [1, 1, 2, 2],
        "padding": "VALID",
        "data_format": "NCHW",
    }
    yield Case("MaxPool", "", x, **attrs)
    yield Case("AvgPool", "", x, **attrs)
    x, dy = noise(1, 3, 4, 4, 2), noise(1, 2, 2, 2, 2)
    attrs = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 2, 2, 2, 1], "padding": "SAME"}
    yield Case("MaxPool3D", "", x, **attrs)
    # Without oneDNN, a NaN later in a window makes the kernel forget what came before it.
    nan_first = x.copy()
    nan_first.flat[0] = nan
    yield Case("MaxPool3D", "nan", nan_first, **attrs)
    yield Case("MaxPool3DGrad", "ties", np.ones_like(x), np.ones_like(dy), dy, **attrs)
    yield Case("AvgPool3D", "", spiked(x, nan), **attrs)
    yield Case("AvgPool3DGrad", "", list(x.shape), dy, **attrs)


def _normalizations():
    scale, offset, mean, variance = noise(3), noise(3, seed=1), noise(3, seed=2), array([1, 0, 2])
    for version, dtype in [("", f32), ("V2", f32), ("V3", f32), ("V3", f16), ("V3", bf16)]:
        x, dy = noise(2, 3, 3, 3, dtype=dtype), noise(2, 3, 3, 3, dtype=dtype, seed=1)
        spare = [array([])] if version == "V3" else []
        for training in (True, False):
            forward, attrs = f"FusedBatchNorm{version}", {"is_training": training, "epsilon": 1e-3}
            yield Case(forward, "", x, scale, offset, mean, variance, **attrs)
            moments = x.astype(f32).mean(axis=(0, 1, 2)), x.astype(f32).var(axis=(0, 1, 2))
            yield Case(f"FusedBatchNormGrad{version}", "", dy, x, scale, *moments, *spare, **attrs)
    x, rest = noise(2, 3, 3, 3), (scale, offset, mean, variance)
    yield Case("FusedBatchNormV3", "nan", spiked(x, nan), *rest)
    yield Case("FusedBatchNormV3", "one sample", x[:1, :1, :1], *rest)
    yield Case("FusedBatchNormV3", "empty", x[:0], *rest)
    for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
        yield Case(op, "large mean", noise(2, 4, 4, 3) + 1024, *rest, exponential_avg_factor=0.5)
    yield Case("FusedBatchNormV3", "", x, *rest, exponential_avg_factor=0.25, data_format="NCHW")
    yield Case("FusedBatchNormV3", "", noise(2, 2, 2, 2, 3), *rest, data_format="NDHWC")
    yield Case("LRN", "", noise(1, 2, 2, 8), depth_radius=2, beta=0.75)
    yield Case("LRN", "nan", spiked(noise(1, 2, 2, 8), nan), depth_radius=1)


def _losses():
    for dtype in FLOATS:
        logits = rows(dtype)
        labels = np.arange(len(logits)) % 4
        # The plain kernels disagree on the rest of a row that holds NaN or infinity.
        yield Case("Softmax", "", logits[(logits < inf).all(axis=1) & (logits > -inf).any(axis=1)])
        yield Case("LogSoftmax", "", logits)
        yield Case("SoftmaxCrossEntropyWithLogits", "", logits, array(np.eye(4)[labels], dtype))
        yield Case("SparseSoftmaxCrossEntropyWithLogits", "", logits, ints(labels, i64))
    yield Case("Softmax", "rank 3", noise(2, 3, 40))
    yield Case("SoftmaxCrossEntropyWithLogits", "broadcast", noise(3, 4), noise(1, 4))
    yield Case("SparseSoftmaxCrossEntropyWithLogits", "masked", array([[1, -inf, 2]]), ints([2]))
    for label in (-1, 4):
        yield Case(
            "SparseSoftmaxCrossEntropyWithLogits", f"label {label}", noise(2, 4), ints([0, label])
        )
