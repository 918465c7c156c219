"""Ops that move, copy or make elements without computing on them."""

from tests.edge_values.case import Case, array, c64, const, f32, i32, inf, ints, nan, noise, spiked


def cases():
    for x in (
        spiked(noise(4, 6), nan, inf, -0.0),
        noise(4, 6, dtype="bool"),
        noise(4, 6, dtype=c64),
    ):
        yield from _moves(x)
    x = noise(4, 6)
    empty = x[:0]
    yield Case("ConcatV2", "empty part", (x, empty), 0)
    yield Case("Reshape", "empty", empty, [3, 0])
    yield Case("Tile", "zero times", x, [0, 2])
    yield Case("Pad", "empty", empty, [[1, 1], [0, 0]])
    yield Case("Slice", "empty", x, [4, 0], [0, -1])
    yield Case("StridedSlice", "clamped", x, [-9, 9], [9, -9], [1, -2])
    yield Case("StridedSlice", "crossed", x, [3], [1], [1])
    yield Case("ConjugateTranspose", "", noise(2, 3, dtype=c64), [1, 0])
    yield Case("Empty", "", [2, 3], dtype=f32, init=True)
    yield from _diagonals()


def _moves(x):
    image, zero = x.reshape(1, 2, 3, 4), x[0, :1].reshape([])
    for op in ("Identity", "Snapshot", "StopGradient", "PreventGradient"):
        yield Case(op, "", x)
    yield Case("IdentityN", "", (x, zero))
    yield Case("Reshape", "", x, [-1, 8])
    yield Case("ExpandDims", "", x, -1)
    yield Case("Squeeze", "", image, axis=[-4])
    yield Case("Transpose", "", image, [3, 0, 2, 1])
    yield Case("BroadcastTo", "", x[:, :1], [2, 4, 3])
    yield Case("Fill", "", [2, 3], zero)
    yield Case("Tile", "", x, [2, 3])
    yield Case("Pack", "", (x, x[::-1]), axis=-1)
    yield Case("Unpack", "", x, num=4, axis=-2)
    yield Case("Concat", "", 1, (x, x[:, :2]))
    yield Case("ConcatV2", "", (x, x[:, :2]), -1)
    yield Case("Split", "", -1, x, num_split=3)
    yield Case("SplitV", "", x, [1, -1, 0], 1, num_split=3)
    yield Case("Slice", "", x, [1, 2], [-1, 3])
    yield Case(
        "StridedSlice",
        "",
        image,
        [0, 0, -1],
        [0, 0, 0],
        [1, 1, -2],
        ellipsis_mask=1,
        new_axis_mask=2,
        end_mask=4,
    )
    yield Case("StridedSliceGrad", "", [8, 6], [-1], [0], [-2], x)
    yield Case("TensorStridedSliceUpdate", "", x, [3], [1], [-1], x[:2])
    yield Case("TensorStridedSliceUpdate", "every other", x, [3], [0], [-2], x[:2])
    yield Case("Reverse", "", x, [True, False])
    yield Case("ReverseV2", "", x, [-1])
    yield Case("Roll", "", x, ints([-7, 9, 1]), [0, 1, -1])
    yield Case("Pad", "", x, [[1, 0], [2, 3]])
    yield Case("PadV2", "", x, [[1, 0], [2, 3]], zero)
    for mode in ("REFLECT", "SYMMETRIC"):
        yield Case("MirrorPad", "", x, [[3, 0], [2, 3]], mode=mode)
        yield Case("MirrorPadGrad", "", x, [[1, 0], [2, 1]], mode=mode)
    yield Case("DepthToSpace", "", image, block_size=2)
    yield Case("SpaceToDepth", "", x.reshape(1, 2, 4, 3), block_size=2)
    yield Case("SpaceToBatch", "", image, [[0, 0], [1, 0]], block_size=2)
    yield Case("SpaceToBatchND", "", image, [2, 2], [[0, 0], [1, 0]])
    yield Case("BatchToSpace", "", x.reshape(4, 2, 3, 1), [[0, 1], [1, 0]], block_size=2)
    yield Case("BatchToSpaceND", "", x.reshape(4, 2, 3), [2], [[0, 1]])
    yield Case(
        "ExtractImagePatches",
        "",
        image,
        ksizes=[1, 2, 2, 1],
        strides=[1] * 4,
        rates=[1] * 4,
        padding="SAME",
    )


def _diagonals():
    for x in (spiked(noise(4, 4), nan, inf, -inf), noise(4, 4, dtype=i32)):
        pad = const(9, x.dtype)
        for op in ("Diag", "DiagPart", "MatrixDiag", "MatrixDiagPart"):
            yield Case(op, "", x)
        yield Case("MatrixSetDiag", "", x, x[1])
        yield Case("MatrixBandPart", "", x, 1, -1)
        yield Case("MatrixBandPart", "fed band", x, ints(0), ints(2))
        for version in ("V2", "V3"):
            yield Case(f"MatrixDiag{version}", "", x[:3], [-1, 1], -1, -1, pad)
            yield Case(f"MatrixDiagPart{version}", "", x, [-1, 2], pad)
            yield Case(f"MatrixSetDiag{version}", "", x, x[:2], [0, 1])
    yield Case("MatrixDiagPartV3", "fed padding", noise(3, 3), [0, 1], array(9))
    yield Case("MatrixBandPart", "band too wide", noise(3, 3), ints(5), ints(0))
