"""Ops that read or write at positions that arrive as data."""

import numpy as np

from tests.edge_values.case import (
    Case,
    array,
    c64,
    const,
    edges,
    f16,
    f32,
    i16,
    i32,
    i64,
    inf,
    ints,
    nan,
    noise,
    pairs,
    rows,
    spiked,
    u8,
)

STRAYS = [("in range", 3), ("negative", -1), ("too large", 4)]


def cases():
    table = spiked(noise(4, 3), nan, inf)
    for label, index in STRAYS:
        ids, points = ints([2, index, 2]), ints([[2, 0], [index, 1]])
        yield Case("XlaDynamicSlice", label, table, ints([index, 1]), [2, 2])
        yield Case("XlaDynamicUpdateSlice", label, table, noise(2, 2), ints([index, 1]))
        yield Case("Gather", label, table, ids)
        yield Case("GatherV2", label, table, ids, 0)
        yield Case("GatherV2", f"{label}, last axis", table.T.copy(), ids.astype(i64), -1)
        yield Case("GatherV2", label, table.T.copy(), ids[:, None], 1, batch_dims=1)
        yield Case("GatherV2", f"{label}, constant", table, [0, index], 0)
        yield Case("GatherNd", label, table, points)
        yield Case("GatherNd", f"{label}, rows", table, ids[:, None].astype(i64))
        yield Case("GatherNd", label, table, points, bad_indices_policy="IGNORE")
        yield Case("ScatterNd", label, ids[:, None], table[:3], [4, 3])
        yield Case("ScatterNd", label, points, noise(2), [4, 3], bad_indices_policy="IGNORE")
        for kind in ("Add", "Sub", "Update", "Max", "Min"):
            yield Case(f"TensorScatter{kind}", label, rows(i32), points, ints([9, -9]))
        yield Case(
            "TensorScatterUpdate", label, table, points, noise(2), bad_indices_policy="IGNORE"
        )
        for kind in ("Sum", "Prod", "Max", "Min"):
            yield Case(f"UnsortedSegment{kind}", label, noise(3, 2, dtype=i32), ids, 4)
        yield Case("OneHot", label, ids, 4, array(nan), array(-1))
        yield Case("SparseToDense", label, ints([1, index]), [4], noise(2), array(7))
        yield Case("ReverseSequence", label, table, ints([0, 1, index, 2]), seq_dim=1)
        yield Case("Bincount", label, ids, 4, array([]))
        yield Case("DenseBincount", label, ids, 4, noise(3))
        yield Case("InvertPermutation", label, ints([2, 0, index, 1]))
        yield Case("Slice", label, noise(4, 3), ints([index, 0]), [1, 2])
        yield Case(
            "StridedSlice", label, table, ints([index]), ints([index + 1]), [1], shrink_axis_mask=1
        )
    for index in (-4, -5):
        begin, end = ints([index]), ints([index + 1])
        yield Case("StridedSlice", f"row {index}", table, begin, end, [1], shrink_axis_mask=1)
        yield Case(
            "StridedSliceGrad",
            f"row {index}",
            [4, 3],
            begin,
            end,
            [1],
            table[0],
            shrink_axis_mask=1,
        )
    yield Case("StridedSlice", "fed bounds", table, ints([1]), ints([3]), [1])
    yield Case("Slice", "fed start, to the end", table, ints([1, 0]), [-1, 2])
    yield Case("GatherNd", "second coordinate", table, ints([[0, 3]]))
    yield Case("GatherV2", "no indices", table, ints([]), 0)
    yield Case("GatherV2", "scalar", table, ints(1), 1)
    yield Case("GatherV2", "empty rows", noise(4, 0), ints([3]), 0)
    yield Case("GatherV2", "stray into empty rows", noise(4, 0), ints([7]), 0)
    yield Case("GatherV2", "too few rows", noise(2, 5), ints([[1]]), 1, batch_dims=1)
    yield Case("Bincount", "matrix", ints([[0, 1], [2, 2]]), 3, noise(2, 2))
    yield Case("GatherV2", "beyond int32", table, ints([2**32], i64), 0)
    yield Case("GatherV2", "", table, ints([1, 3], i16), 0)
    yield Case("GatherV2", "", table.T.copy(), ints([[3], [0], [1]]), 1, batch_dims=-1)
    for dtype in (f16, i64, "bool", c64):
        yield Case("GatherV2", "", noise(4, 3, dtype=dtype), ints([[3, 0], [0, 1]]), 0)
        yield Case("ScatterNd", "duplicates", ints([[1], [1], [0]]), noise(3, dtype=dtype), [3])
    left, right = pairs(edges(f32), edges(f32))
    for kind in ("Add", "Sub", "Update", "Max", "Min"):
        yield Case(
            f"TensorScatter{kind}", "edges", left, ints(np.arange(len(left))[:, None]), right
        )
    for dtype in (f32, f16, i32):
        values = rows(dtype)
        for kind in ("Sum", "Prod", "Max", "Min"):
            ids = ints(np.arange(values.size) // 4, i64)
            yield Case(f"UnsortedSegment{kind}", "edges", values.ravel(), ids, len(values) + 1)
    yield Case("UnsortedSegmentSum", "matrix ids", noise(2, 2, 3), ints([[0, 1], [1, -5]]), 2)
    yield Case("OneHot", "", ints([[0, 255], [2, 1]], u8), 300, ints(1), ints(0), axis=0)
    yield Case("OneHot", "beyond int32", ints([2**32, 1], i64), 3, const(1), const(0))
    yield Case("SparseToDense", "unsorted", ints([2, 1]), [4], noise(2), array(0))
    yield Case("DenseBincount", "", ints([[1, 1], [0, 5]]), 4, ints([]), binary_output=True)
    for op in ("DynamicStitch", "ParallelDynamicStitch"):
        yield Case(op, "", ([0, 2], [1]), (noise(2, 3), noise(1, 3)))
    yield Case("DynamicStitch", "duplicates", ([0, 1, 2], [1]), (ints([4, 5, 6]), ints([1])))
    yield Case("DynamicStitch", "gap", ([0, 3], [1]), (noise(2), noise(1)))
