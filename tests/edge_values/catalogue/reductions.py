"""Ops that reduce, scan, rank or search along an axis."""

import numpy as np

from tests.edge_values.case import (
    FLOATS,
    INTEGERS,
    Case,
    array,
    bf16,
    c64,
    const,
    f16,
    f32,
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


def cases():
    for dtype in (*FLOATS, *INTEGERS):
        values = rows(dtype)
        for op in ("Sum", "Mean", "Max", "Min", "ArgMax", "ArgMin", "Cumsum"):
            yield Case(op, "", values, 1)
        # The last row overflows float16 halfway through, which only some kernels notice.
        yield from (Case(op, "", values[:-1], 1) for op in ("Prod", "Cumprod"))
        yield Case("TopKV2", "", without_nan(values), 3)
    values = rows(f32)
    for op in ("Sum", "Prod", "Mean", "Max", "Min"):
        yield Case(op, "columns", values.T.copy(), [0], keep_dims=True)
        yield Case(op, "no axis", values, const([], i32))
        yield Case(op, "everything", spiked(noise(8, 40), nan), [0, -1])
        yield Case(op, "long rows", spiked(noise(4, 70), nan, inf), -1)
        yield Case(op, "repeated axis", noise(2, 3), [1, 1])
        # The mean of no integers kills the process in the plain kernel.
        for dtype in (f32, f16) if op == "Mean" else (f32, f16, i32):
            yield Case(op, "empty", array(np.zeros([2, 0]), dtype), 1)
    for op in ("Sum", "Mean", "Prod", "Cumsum"):
        yield Case(op, "", noise(3, 4, dtype=c64), 1)
    for dtype in (f16, bf16):
        for op in ("Sum", "Mean"):
            yield Case(op, "many terms", array(np.ones([2, 3000]), dtype), 1)
    yield Case("EuclideanNorm", "no axis", values, const([], i32))
    yield Case("Mean", "negative", ints([[-1, -2], [-7, 2]]), 1)
    for op in ("All", "Any"):
        yield Case(op, "", array([[0, 0], [0, 1], [1, 1]], "bool"), 1)
        yield Case(op, "empty", np.zeros([2, 0], bool), 1)
    for op in ("ArgMax", "ArgMin"):
        yield Case(op, "columns", values.T.copy(), 0, output_type=i32)
        yield Case(op, "long rows", spiked(noise(4, 70), nan, inf), -1)
        yield Case(op, "vector", array([nan, 1, 3, nan, 3, 1]), 0)
        yield Case(op, "", array([[0, 0], [0, 1], [1, 1]], "bool"), 1)
        yield Case(op, "empty", noise(2, 0), 1)
    for op in ("Cumsum", "Cumprod", "CumulativeLogsumexp"):
        yield Case(op, "", values, -1, exclusive=True, reverse=True)
        yield Case(op, "long", noise(2, 70), 1)
    for dtype in FLOATS:
        yield Case("L2Loss", "", noise(5, 3, dtype=dtype))
    yield Case("L2Loss", "nan", values)
    yield from _searches()


def _searches():
    values = rows(f32)
    for k in (0, 1, 4):
        yield Case("TopKV2", f"{k} without nan", without_nan(values), k)
    yield Case("TopKV2", "many ties", noise(3, 200), 20, index_type=i64)
    yield Case("TopKV2", "unsorted", noise(3, 20), 5, sorted=False)
    for k in (1, 2):
        yield Case("InTopKV2", f"top {k}", values, ints(np.arange(len(values)) % 4), k)
    yield Case("InTopKV2", "out of range", noise(3, 4), ints([-1, 4, 0]), 4)
    for op in ("LowerBound", "UpperBound"):
        yield Case(op, "unsorted", array([[3, 0, 5, 1, 2]]), array([[0, 1, 2, 4]]))
