"""Products, solvers and factorizations of matrices."""

from tests.edge_values.case import (
    FLOATS,
    Case,
    array,
    bf16,
    c64,
    i8,
    i32,
    i64,
    inf,
    nan,
    noise,
    rows,
    spiked,
)


def cases():
    for dtype in (*FLOATS, i32, i64, c64):
        a, b = noise(2, 3, 4, dtype=dtype), noise(2, 4, 4, dtype=dtype)
        if dtype in FLOATS:
            a = spiked(a, nan, inf)
        yield Case("MatMul", "", a[0], b[0])
        yield Case("MatMul", "", b[0], a[1], transpose_a=True, transpose_b=True)
        yield Case("BatchMatMul", "", a, b, adj_y=True)
        yield Case("BatchMatMulV2", "broadcast", a, b[0])
        yield Case("BatchMatMulV3", "", a, b, Tout=dtype)
        yield Case("Einsum", "", (a, b), equation="bij,bkj->bki")
    yield Case("BatchMatMulV3", "", rows(i8), rows(i8), Tout=i32)
    yield Case("MatMul", "overflow", rows(i32), rows(i32))
    yield Case("SparseMatMul", "", noise(3, 4, dtype=bf16), noise(4, 2))
    yield Case("MatMul", "empty", noise(2, 0), noise(0, 3))
    x = noise(3, 3)
    for equation in ("ii->i", "ii->", "ij->j", "i->ii", "...j->j..."):
        yield Case("Einsum", "", (x[0] if equation == "i->ii" else x,), equation=equation)
    yield Case("Einsum", "", (noise(2, 1, 3, 4), noise(5, 4, 2)), equation="...ij,...jk->...ik")
    yield Case("Einsum", "", (x, x), equation="ii,jk->ik")
    yield Case("Cross", "", spiked(x, inf), noise(3, 3, seed=1))
    regular = array([[4, 1, 0], [1, 3, 1], [0, 1, 2]])
    for label, matrix in [
        ("regular", regular),
        ("tiny", regular * array(1e-25)),
        ("huge", regular * array(1e25)),
        ("singular", array([[1, 2, 0], [2, 4, 0], [0, 0, 0]])),
    ]:
        for op in (
            "MatrixInverse",
            "Cholesky",
            "MatrixDeterminant",
            "LogMatrixDeterminant",
            "Svd",
            "SelfAdjointEigV2",
        ):
            yield Case(op, label, matrix)
        for op in ("MatrixSolve", "MatrixTriangularSolve"):
            yield Case(op, label, matrix, x)
