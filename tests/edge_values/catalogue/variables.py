"""Ops that read or update a resource variable."""

import numpy as np

from tests.edge_values.case import (
    Case,
    Variable,
    array,
    c64,
    edges,
    f16,
    f32,
    f64,
    i32,
    i64,
    inf,
    ints,
    nan,
    noise,
    pairs,
    rows,
    spiked,
)
from tests.edge_values.catalogue.indexing import STRAYS


def cases():
    for dtype in (f32, f16, i64, c64):
        left, right = pairs(edges(dtype), edges(dtype))
        yield Case("ReadVariableOp", "", Variable(left), dtype=dtype)
        for op in ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"):
            yield Case(op, "", Variable(left), right)
    table = Variable(spiked(noise(4, 3), nan))
    yield Case("ResourceStridedSliceAssign", "", table, [3], [1], [-1], noise(2, 3))
    yield Case("ResourceStridedSliceAssign", "every other", table, [3], [0], [-2], noise(2, 3))
    left, right = pairs(edges(f32), edges(f32))
    for label, index in STRAYS:
        ids = ints([2, index])
        yield Case("ResourceGather", label, table, ids, dtype=f32)
        yield Case(
            "ResourceGather", label, Variable(noise(2, 4)), ids[:, None], dtype=f32, batch_dims=1
        )
        for kind in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Update"):
            yield Case(f"ResourceScatter{kind}", label, Variable(rows(i32)), ids, ints(7))
        for kind in ("Add", "Sub", "Update"):
            yield Case(f"ResourceScatterNd{kind}", label, table, ids[:, None], noise(2, 3))
    for kind in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Update"):
        yield Case(
            f"ResourceScatter{kind}", "edges", Variable(left), ints(np.arange(len(left))), right
        )
    for kind in ("Add", "Sub", "Mul", "Div"):
        yield Case(f"ResourceScatter{kind}", "duplicates", table, ints([1, 1], i64), array(3))
    yield Case("ResourceScatterDiv", "by zero", Variable(ints([4, 5])), ints([1]), ints([0]))
    yield Case(
        "ResourceScatterNdAdd",
        "",
        table,
        ints([[-1], [4], [1]]),
        noise(3, 3),
        bad_indices_policy="IGNORE",
    )
    yield from _optimizers()


def _optimizers():
    for dtype in (f32, f64):
        grad = array([0, 0.5, -2, 1e-3, 100, nan, inf, 0], dtype)
        var = Variable(array([1, -1, 0, 0.5, 2, 1, 1, nan], dtype))
        slot, small = Variable(np.full(8, 0.5, dtype)), Variable(np.full(8, 0.125, dtype))
        rate, decay, tiny, power = (array(value, dtype) for value in (0.1, 0.9, 1e-3, -0.5))
        for name, inputs, flag in [
            ("GradientDescent", (var, rate, grad), None),
            ("Momentum", (var, slot, rate, grad, decay), "use_nesterov"),
            ("KerasMomentum", (var, slot, rate, grad, decay), "use_nesterov"),
            (
                "Adam",
                (var, small, slot, decay, decay, rate, decay, decay, tiny, grad),
                "use_nesterov",
            ),
            ("AdaMax", (var, small, slot, decay, rate, decay, decay, tiny, grad), None),
            ("Adadelta", (var, slot, small, rate, decay, tiny, grad), None),
            ("Adagrad", (var, slot, rate, grad), "update_slots"),
            ("AdagradV2", (var, slot, rate, tiny, grad), "update_slots"),
            ("RMSProp", (var, slot, small, rate, decay, decay, tiny, grad), None),
            ("CenteredRMSProp", (var, small, slot, small, rate, decay, decay, tiny, grad), None),
            ("Ftrl", (var, slot, small, grad, rate, tiny, tiny, power), "multiply_linear_by_lr"),
            (
                "FtrlV2",
                (var, slot, small, grad, rate, tiny, tiny, rate, power),
                "multiply_linear_by_lr",
            ),
            ("ProximalGradientDescent", (var, rate, tiny, tiny, grad), None),
            ("ProximalAdagrad", (var, slot, rate, tiny, tiny, grad), None),
            ("AddSign", (var, slot, rate, decay, decay, decay, grad), None),
            ("PowerSign", (var, slot, rate, decay, decay, decay, grad), None),
        ]:
            for attrs in [{flag: False}, {flag: True}] if flag else [{}]:
                yield Case(f"ResourceApply{name}", "", *inputs, **attrs)
