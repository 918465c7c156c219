"""Resizing, colours and boxes."""

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops.records import OTHER_NAN, REAL, UNTESTED, Inputs, OpInfo, host, repair

_INEXACT_PIXELS = (
    "XLA picks pixels in the image's own float type, and passes integers through floats"
)


def _is_inexact(node: Node, inputs: Inputs) -> bool:
    return inputs[0].dtype != dtypes.FLOAT32


def _by_positions(build: Builder, node: Node) -> list[Tensor]:
    """Resizes the numbers of the rows and of the columns, in float32, and gathers by them."""
    images, size = node.inputs
    given = {name: node.attr(name) for name in ("align_corners", "half_pixel_centers")}

    def ints(values: object) -> Tensor:
        return build.const(values, dtypes.INT32)

    lengths = build.node("Unpack", build.op("Shape", images), num=4).outputs
    for axis in (1, 2):
        numbers = build.op("Range", ints(0), lengths[axis], ints(1))
        numbers = build.op("Cast", numbers, DstT=dtypes.FLOAT32)
        line = build.op("Reshape", numbers, ints([1, -1, 1, 1] if axis == 1 else [1, 1, -1, 1]))
        wanted = build.op(
            "SelectV2", build.const([axis == 1, axis == 2], dtypes.BOOL), size, ints(1)
        )
        picked = build.op("Reshape", build.op(node.op, line, wanted, **given), ints([-1]))
        images = build.op(
            "GatherV2", images, build.op("Cast", picked, DstT=dtypes.INT32), ints(axis)
        )
    return [images]


OPS = (
    OpInfo("AdjustContrastv2 AdjustSaturation HSVToRGB", REAL),
    OpInfo("AdjustHue RGBToHSV", UNTESTED, [host(OTHER_NAN)]),
    OpInfo("ExtractImagePatches", UNTESTED, [host(OTHER_NAN)], flops=0),
    OpInfo(
        "ResizeNearestNeighbor",
        REAL,
        [repair(_by_positions, _INEXACT_PIXELS, _is_inexact)],
        flops=0,
    ),
    OpInfo("ResizeBilinear", REAL, flops=8),
    OpInfo("ResizeBilinearGrad", UNTESTED, [host("XLA weights the pixels differently")], flops=8),
    OpInfo("ResizeBicubic ResizeBicubicGrad", flops=32),
    OpInfo("NonMaxSuppressionV3 NonMaxSuppressionV4", UNTESTED, pads_its_result=True),
)
