"""Ops that measure shapes or compute with them."""

from tests.edge_values.case import Case, c64, const, i64, ints, noise


def cases():
    for x in (noise(4, 6), noise(0, 6, dtype=c64)):
        yield from (Case(op, "", x) for op in ("Shape", "Size", "Rank"))
        yield Case("ShapeN", "", (x, x.ravel()), out_type=i64)
        yield Case("EnsureShape", "", x, shape=[None, 6])
    yield Case("BroadcastArgs", "", ints([2, 1, 0]), ints([3, 1]))
    yield Case("BroadcastGradientArgs", "", ints([2, 1, 3]), ints([4, 1]))
    yield Case("BroadcastGradientArgs", "equal", ints([1, 3]), ints([1, 3]))
    yield Case("ConcatOffset", "", 1, (ints([2, 3]), ints([2, 0]), ints([2, 5])))
    yield Case("DataFormatDimMap", "", ints([-4, -1, 0, 1, 2, 3]))
    yield Case("DataFormatVecPermute", "", ints([5, 6, 7, 8]))
    for start, limit, delta in [(0, 7, 2), (5, -3, -3), (2, 2, 1)]:
        yield Case("Range", f"{start}:{limit}:{delta}", ints(start), ints(limit), ints(delta))
    yield Case("Range", "long", 0.1, 3000.0, 0.3)
    for count in (1, 7):
        yield Case("LinSpace", f"{count} points", const(-1), const(2.5), count)
