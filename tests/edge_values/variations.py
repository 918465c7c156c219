"""Varies the catalogue's cases in rank, size and dtype, and into shapes that may not fit."""

import numpy as np

from tests.edge_values.case import Case, Constant, Variable, array, bf16, f16, f32, i32, i64

_LARGE = {i32: 2**24 + 1, i64: 2**53 + 1}
"""The first integers that a float of the same width cannot hold."""
_LONG_AXES = (33, 4100)
"""XLA sums by a tree beyond 32 elements, and calls a library beyond a few thousand."""
_MOST_ELEMENTS = 200_000


def of(case):
    """Many are not valid. TensorFlow's kernel decides which."""
    arrays = [_array(each) for each in case.arguments()]
    floats = [each for each in arrays if each.dtype == f32]
    for dtype in (f16, bf16) if floats else ():
        yield _changed(case, "narrow", lambda x, d=dtype: array(x, d) if x.dtype == f32 else x)
    for dtype in _LARGE if floats else ():
        yield _changed(case, "large integers", lambda x, d=dtype: _large(x, d))
    for front in ((2,), (2, 1, 3), (1, 2, 1, 2, 1)):
        yield _only(case, f"behind {front}", floats or arrays, lambda x, f=front: _behind(x, f))
    for axis, size in ((axis, size) for axis in (0, -1) for size in _LONG_AXES):
        shaped = [each for each in floats or arrays if each.ndim]
        alike = [each for each in shaped if each.shape[axis] == shaped[0].shape[axis]]
        if alike and all(e.size * size <= _MOST_ELEMENTS * e.shape[axis] for e in alike):
            label = f"{size} along {axis}"
            yield _only(case, label, alike, lambda x, a=axis, s=size: _resized(x, a, s))
    for position, each in enumerate(arrays):
        for label, other in _misfits(each):
            yield _only(case, f"input {position} {label}", [each], lambda x, o=other: o)


def _misfits(values):
    yield "in a row", values[None]
    yield "in a column", values[..., None]
    if values.ndim and values.size:
        yield "without its first axis", np.asarray(values[0])
        for axis in sorted({0, values.ndim - 1}):
            length = values.shape[axis]
            for size in sorted({1, length - 1, length + 1, 2 * length} - {0, length}):
                yield f"with {size} along {axis}", _resized(values, axis, size)


def _array(argument):
    return argument.value if isinstance(argument, Variable) else argument


def _large(values, dtype):
    if values.dtype != f32:
        return values
    small = np.clip(np.nan_to_num(values), -3, 3).astype(dtype)
    return np.asarray(small + np.where(small < 0, -1, 1).astype(dtype) * _LARGE[dtype], dtype)


def _behind(values, front):
    return np.broadcast_to(values, (*front, *values.shape)).copy()


def _resized(values, axis, size):
    return values.take(np.arange(size), axis, mode="wrap") if values.shape[axis] else values


def _only(case, label, chosen, change):
    return _changed(case, label, lambda x: change(x) if any(x is each for each in chosen) else x)


def _changed(case, label, change):
    def visit(x):
        if isinstance(x, tuple):
            return tuple(map(visit, x))
        if isinstance(x, Variable | Constant):
            return type(x)(change(x.value))
        return change(x) if isinstance(x, np.ndarray) else x

    label = ", ".join(filter(None, [case.label, label]))
    return Case(case.op, label, *map(visit, case.inputs), **case.attrs)
