"""Fourier transforms, image ops, fake quantization and random numbers."""

import numpy as np

from tests.edge_values.case import (
    Case,
    Variable,
    array,
    c64,
    edges,
    f32,
    i32,
    i64,
    ints,
    nan,
    noise,
    spiked,
    u64,
)


def cases():
    for rank, suffix in enumerate(["", "2D", "3D"], 1):
        yield Case(f"FFT{suffix}", "", noise(2, 3, 4, dtype=c64))
        yield Case(f"IFFT{suffix}", "", noise(2, 3, 4, dtype=c64))
        yield Case(f"RFFT{suffix}", "", noise(2, 3, 4), [2, 3, 4][-rank:])
        yield Case(f"IRFFT{suffix}", "", noise(2, 3, 3, dtype=c64), [2, 3, 4][-rank:])
    yield Case("RFFT", "cropped", noise(2, 8), [5])
    yield Case("IRFFT", "odd", noise(2, 4, dtype=c64), [5])
    yield from _images()
    yield from _quantization()
    yield from _random()


def _images():
    image = noise(1, 5, 6, 3)
    for dtype in ("float32", "float64", "float16", "bfloat16", "uint8"):
        for attrs in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            wide = noise(1, 7, 100, 1, dtype=dtype)
            yield Case("ResizeNearestNeighbor", "wide", wide, [21, 224], **attrs)
            yield Case("ResizeNearestNeighbor", "shrunk", wide, [3, 30], **attrs)
    for attrs in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        for op in ("ResizeBilinear", "ResizeNearestNeighbor"):
            yield Case(op, "", image, [9, 4], **attrs)
            yield Case(op, "nan", spiked(image, nan), [10, 12], **attrs)
        yield Case("ResizeBilinearGrad", "", noise(1, 9, 4, 3), image, **attrs)
        yield Case("ResizeBilinearGrad", "doubled", noise(1, 10, 12, 3), image, **attrs)
        yield Case("ResizeBilinearGrad", "nan", spiked(noise(1, 10, 12, 3), nan), image, **attrs)
    colours = array(np.abs(noise(1, 6, 6, 3)) / 2)
    for label, pixels in [("", colours), ("out of gamut", image), ("nan", spiked(colours, nan))]:
        yield Case("RGBToHSV", label, pixels)
        yield Case("HSVToRGB", label, pixels)
        for op in ("AdjustContrastv2", "AdjustHue", "AdjustSaturation"):
            yield Case(op, label, pixels, array(0.75))


def _quantization():
    for label, x in [("", edges(f32)), ("ties", array(np.arange(-20, 300) / 2))]:
        for low, high in [(-1.0, 2.5), (0.0, 255.0), (-128.0, 127.0)]:
            yield Case("FakeQuantWithMinMaxArgs", label, x, min=low, max=high)
            yield Case(
                "FakeQuantWithMinMaxArgsGradient", label, np.ones_like(x), x, min=low, max=high
            )
    yield Case("QuantizeAndDequantizeV2", "", edges(f32), array(-1), array(2), range_given=True)
    yield Case("FakeQuantWithMinMaxVars", "no range", noise(4), array(0), array(0))


def _random():
    seed, key, counter = ints([-1, 2]), ints([5], u64), ints([0, 7], u64)
    yield Case("StatelessRandomGetKeyCounter", "", seed)
    yield Case("StatelessRandomUniformFullInt", "", [8], seed, dtype=i64)
    yield Case("StatelessRandomUniformFullIntV2", "", [8], key, counter, 3, dtype=i32)
    for high in (9, 2):
        yield Case("StatelessRandomUniformInt", "", [8], seed, ints(2), ints(high))
        yield Case("StatelessRandomUniformIntV2", "", [8], key, counter, 1, ints(2), ints(high))
    yield Case("RandomUniformInt", "", [8], ints(2), ints(2))
    yield Case("RandomUniformInt", "", [8], 2, 99, seed=1)
    yield Case("Multinomial", "", noise(2, 9), 8, seed=1)
    for rows, classes in ((2, 9), (9, 900)):
        yield Case("StatelessMultinomial", "", noise(rows, classes), 8, seed)
    yield Case("RngReadAndSkip", "", Variable(ints([-3, 0, 7], i64)), 1, ints(5, u64))
    for kind in ("RandomUniform", "RandomNormal", "TruncatedNormal"):
        yield Case(f"Stateless{kind}", "", [8], seed)
        yield Case(f"Stateless{kind}V2", "", [8], key, counter, 1)
    for op in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal"):
        yield Case(op, "", [8], dtype=f32, seed=1, seed2=2)
