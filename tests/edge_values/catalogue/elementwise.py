"""Ops that map each element on its own."""

import numpy as np

from tests.edge_values.case import (
    FLOATS,
    INTEGERS,
    Case,
    array,
    bf16,
    c64,
    const,
    edges,
    f16,
    f32,
    f64,
    i8,
    i32,
    i64,
    inf,
    ints,
    nan,
    noise,
    pairs,
    u8,
    u32,
    u64,
)

FLOAT_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BesselI0e BesselI1e Ceil Cos Cosh Digamma Elu
    Erf Erfc Erfinv Exp Expm1 Floor Inv IsFinite IsInf IsNan LeakyRelu Lgamma Log Log1p Ndtri Neg
    OnesLike Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign
    Sqrt Square Tan Tanh ZerosLike"""
INTEGER_UNARY = "Abs Invert Neg OnesLike PopulationCount Relu Relu6 Round Sign Square ZerosLike"
COMPLEX_UNARY = """Angle ComplexAbs Conj Cos Exp Imag Log Neg Real Reciprocal Rsqrt Sigmoid Sign Sin
    Sqrt Square Tanh OnesLike ZerosLike"""
COMPARISONS = "Equal NotEqual Greater GreaterEqual Less LessEqual"
FLOAT_BINARY = f"""Add AddV2 ApproximateEqual Atan2 Div DivNoNan EluGrad FloorDiv FloorMod
    LeakyReluGrad Maximum Minimum Mod Mul MulNoNan NextAfter Pow RealDiv
    Relu6Grad ReluGrad SeluGrad SoftplusGrad SoftsignGrad SquaredDifference Sub
    TruncateDiv TruncateMod Xdivy Xlog1py Xlogy
    {COMPARISONS}"""
INTEGER_BINARY = f"""Add AddV2 BitwiseAnd BitwiseOr BitwiseXor LeftShift Maximum Minimum Mul
    RightShift SquaredDifference Sub {COMPARISONS}"""
COMPLEX_BINARY = "Add AddV2 DivNoNan Equal Mul NotEqual Pow RealDiv SquaredDifference Sub"
DIVISIONS = "Div FloorDiv FloorMod Mod TruncateDiv TruncateMod"


def cases():
    yield Case("Sigmoid", "in logs", array([-11.5, -12], "float16"))
    yield Case("RsqrtGrad", "small gradient", array([1e15]), array([1e-30]))
    yield Case("ToBool", "narrow", array(1, "float16"))
    for ops, dtypes in [(FLOAT_UNARY, FLOATS), (INTEGER_UNARY, (i32, u8)), (COMPLEX_UNARY, [c64])]:
        yield from (Case(op, "", edges(dtype)) for op in ops.split() for dtype in dtypes)
    for ops, dtypes in [
        (FLOAT_BINARY, FLOATS),
        (INTEGER_BINARY, (i8, i64, u32)),
        (COMPLEX_BINARY, [c64]),
        ("Equal NotEqual LogicalAnd LogicalOr", ["bool"]),
    ]:
        for dtype in dtypes:
            yield from (Case(op, "", *pairs(edges(dtype), edges(dtype))) for op in ops.split())
    yield Case("LogicalNot", "", edges("bool"))
    yield Case("Complex", "", *pairs(edges(f32), edges(f32)))
    for alpha in (0.0, -0.5, 2.0):
        yield Case("LeakyRelu", "", edges(f32), alpha=alpha)
        yield Case("LeakyReluGrad", "", *pairs(edges(f32), edges(f32)), alpha=alpha)
    for op in ("Equal", "NotEqual"):
        yield Case(op, "shapes clash", noise(2), noise(3), incompatible_shape_error=False)
        yield Case(op, "shapes fit", noise(2, 1), noise(3), incompatible_shape_error=False)
    for op in ("Relu", "Relu6", "Softplus", "Elu", "FakeQuantWithMinMaxArgs"):
        yield Case(op, "scalar", array(nan))
    yield from _gradients_from_outputs()
    yield from _constant_operands()
    yield from _integer_arithmetic()
    yield from _choices()
    yield from _casts()


def _gradients_from_outputs():
    for dtype in FLOATS:
        outputs = array([nan, 0, 0.25, 0.5, 1], dtype)
        gradients = array([nan, 0, -0.0, 0.1, -3, 1000, inf, -inf], dtype)
        for op in ("SigmoidGrad", "TanhGrad"):
            yield Case(op, "", *pairs(outputs, gradients))
        for op in ("ReciprocalGrad", "RsqrtGrad", "SqrtGrad"):
            yield Case(op, "", *pairs(np.append(outputs, array(inf, dtype)), gradients))


def _constant_operands():
    for exponent in (0, 1, 2, 3, -1):
        yield Case("Pow", f"to the {exponent}", edges(f32), const(exponent))
    for exponent in (0.5, -0.5):
        yield Case("Pow", f"to the {exponent}", array([nan, -1, 0, 2, inf]), const(exponent))
    for op in ("FloorDiv", "TruncateDiv", "FloorMod"):
        yield Case(op, "exact multiples", array(np.arange(60) * 41), array(41))
    for op in ("LeftShift", "RightShift"):
        yield Case(op, "by a constant", edges(i32), 3)
    for op in ("Maximum", "Minimum"):
        yield Case(op, "constant second", edges(f32), const(0.5))
        yield Case(op, "constant first", const(0.5), edges(f32))
        yield Case(op, "scalars", const(0.5), array(nan))
        yield Case(op, "broadcast", edges(f32)[:, None], edges(f32))
    yield Case("RealDiv", "by a constant", edges(f32), const(3))
    yield Case("RealDiv", "by constant zero", edges(f32), const(0))


def _integer_arithmetic():
    for dtype in INTEGERS:
        values = edges(dtype)
        # The lowest value over -1 overflows, which kills the process in some of the plain kernels.
        dividends = values[:-1] if values[-1] < 0 else values
        for op in DIVISIONS.split():
            yield Case(op, "", *pairs(dividends, values[1:]))
    for dtype in (i32, i64):
        for op in DIVISIONS.split():
            yield Case(op, "by zero", ints([4, 5], dtype), ints([2, 0], dtype))
            yield Case(op, "by a constant", edges(dtype), const(-3, dtype))
        yield Case("FloorDiv", "nothing by zero", np.zeros([0], dtype), ints([0], dtype))
        yield Case("FloorMod", "by constant zero", edges(dtype), const(0, dtype))
        yield Case("Pow", "", *pairs(edges(dtype), ints([0, 1, 2, 5, 31, 63], dtype)))
        yield Case("Pow", "large exponent", *pairs(edges(dtype), ints([64, 65, 1000], dtype)))
        yield Case("Pow", "negative exponent", ints([2, 1], dtype), ints([1, -1], dtype))
        yield Case("Pow", "squared", edges(dtype), const(2, dtype))


def _choices():
    for dtype in (*FLOATS, i32, i64, c64):
        values = edges(dtype)
        left, right = pairs(values, values)
        yield Case("ClipByValue", "crossed bounds", values, array(2, dtype), array(-1, dtype))
        yield Case("AddN", "", (left, right, np.zeros_like(left)))
        yield Case("Select", "", noise(len(left), dtype="bool"), left, right)
        yield Case("SelectV2", "", noise(len(values), 1, dtype="bool"), values, values[:, None])
    yield Case("Select", "by row", array([1, 0], "bool"), noise(2, 3), noise(2, 3, seed=1))
    for dtype in (f32, f64, i32, i64):
        yield Case("Bucketize", "", edges(dtype), boundaries=[-1.0, 0.0, 0.1, 2.0, 2.0, 2.5])
    for dtype in (f32, i32, "bool"):
        yield Case("ToBool", "scalar", array(0, dtype))
        yield Case("ToBool", "vector", array([0], dtype))
    yield Case("ToBool", "nan", array(nan))
    yield Case("CheckNumerics", "finite", noise(3), message="checked")
    yield Case("CheckNumerics", "nan", array([1, nan]), message="checked")
    yield Case("Assert", "false", array(False, "bool"), (noise(1),))


def _casts():
    for source in (*FLOATS, i8, i64, u64, "bool", c64):
        for target in (f32, f16, bf16, i32, u8, "bool", c64):
            values = edges(source)
            if source in FLOATS and target in INTEGERS:
                wide = values.astype(f64)
                values = values[(np.abs(wide) <= 100) & ((wide >= 0) | (target != u8))]
            if source != target:
                yield Case("Cast", "", values, DstT=target)
    for target in (f16, bf16):
        yield Case("Cast", "", array([1.0007, 1.007, -3.999]), DstT=target, Truncate=True)
    for source, target in [(f32, i32), (i32, f32), (i64, u64), (i32, u8), (i64, i32), (f32, f16)]:
        yield Case("Bitcast", "", edges(source), type=target)
    yield Case("Bitcast", "", noise(3, 4, dtype=u8), type=i32)
    yield Case("Bitcast", "", edges(c64), type=f32)
