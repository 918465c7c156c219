"""Resizing, colours and boxes."""

from graphkiln.ops.records import OTHER_NAN, REAL, UNTESTED, OpInfo, host

OPS = (
    OpInfo("AdjustContrastv2 AdjustSaturation HSVToRGB", REAL),
    OpInfo("AdjustHue RGBToHSV", UNTESTED, [host(OTHER_NAN)]),
    OpInfo("ExtractImagePatches", UNTESTED, [host(OTHER_NAN)], flops=0),
    OpInfo("ResizeNearestNeighbor", REAL, flops=0),
    OpInfo("ResizeBilinear", REAL, flops=8),
    OpInfo("ResizeBilinearGrad", UNTESTED, [host("XLA weights the pixels differently")], flops=8),
    OpInfo("ResizeBicubic ResizeBicubicGrad", flops=32),
    OpInfo("NonMaxSuppressionV3 NonMaxSuppressionV4", UNTESTED, pads_its_result=True),
)
