"""Arithmetic, comparisons and casts that work on each element alone."""

import functools
import math
from collections.abc import Callable
from itertools import zip_longest

import numpy as np

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Bounds, type_range
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops import algebra
from graphkiln.ops.common import (
    all_true,
    compare,
    floats,
    integers,
    like,
    number,
    of_first_input,
    overwritten,
    takes,
)
from graphkiln.ops.records import (
    ARITHMETIC,
    BY_ZERO,
    COMPLEX,
    DROPS_NAN,
    MOVES_SIZES,
    OTHER_NAN,
    REAL,
    UNTESTED,
    Check,
    Inputs,
    OpInfo,
    guard,
    host,
    repair,
)
from graphkiln.ops.sizes import same_shapes

_LARGEST_EXACT_EXPONENT = 63


def _may_divide_by_zero(node: Node, inputs: Inputs) -> bool:
    divisor = inputs[1]
    if not integers(node, inputs):
        return False
    if divisor.value and divisor.proven:
        return not divisor.value.array.all()
    return not (divisor.within(1, 2**64) or divisor.within(-(2**63), -1))


def _check_divisor(build: Builder, node: Node) -> Check:
    dividend, divisor = node.inputs
    zero = build.const(0, dtypes.base(divisor.dtype))
    holds = all_true(build, build.op("NotEqual", divisor, zero))
    # With nothing to divide, the kernel never looks at the divisor.
    count = build.op("Size", dividend, out_type=dtypes.INT64)
    empty = build.op("Equal", count, number(build, 0))
    return Check(build.op("LogicalOr", holds, empty), "Integer division by zero")


def keep_nan(build: Builder, node: Node) -> list[Tensor]:
    flags = (build.op("IsNan", operand) for operand in node.inputs)
    either = functools.reduce(lambda left, right: build.op("LogicalOr", left, right), flags)
    return [overwritten(build, Tensor(node), either, math.nan)]


def _keep_zero_gradient(build: Builder, node: Node) -> list[Tensor]:
    return [overwritten(build, Tensor(node), compare(build, "Equal", node.inputs[1], 0), 0)]


def _cube_last(build: Builder, node: Node) -> list[Tensor]:
    root, gradient = node.inputs
    half = build.op("Mul", build.op("Mul", gradient, root), like(build, root, -0.5))
    result = build.op("Mul", half, build.op("Square", root))
    return [overwritten(build, result, compare(build, "Equal", gradient, 0), 0)]


def _in_float32(build: Builder, node: Node) -> list[Tensor]:
    wide = build.op("Cast", node.inputs[0], DstT=dtypes.FLOAT32)
    return [build.op("Cast", build.op(node.op, wide), DstT=node.dtypes[0])]


def _last_bucket(build: Builder, node: Node) -> list[Tensor]:
    is_nan = build.op("IsNan", node.inputs[0])
    return [overwritten(build, Tensor(node), is_nan, len(node.attr("boundaries")))]


def _widest_shift(dtype: int) -> int:
    return np.iinfo(dtypes.NAMES[dtype]).bits - 1


def _may_shift_too_far(node: Node, inputs: Inputs) -> bool:
    return not inputs[1].within(0, _widest_shift(inputs[0].dtype))


def _clamp_shift(build: Builder, node: Node) -> list[Tensor]:
    count = node.inputs[1]
    at_most = build.op("Minimum", count, like(build, count, _widest_shift(count.dtype)))
    node.inputs[1] = build.op("Maximum", at_most, like(build, count, 0))
    return node.outputs


def _has_wild_exponent(node: Node, inputs: Inputs) -> bool:
    return integers(node, inputs) and not inputs[1].within(0, _LARGEST_EXACT_EXPONENT)


def _tolerates_a_shape_clash(node: Node, inputs: Inputs) -> bool:
    """Equal may answer False to shapes that do not broadcast. Those are ruled out only if known."""
    if node.attr("incompatible_shape_error"):
        return False
    left, right = (each.shape if each.proven else None for each in inputs)
    if left is None or right is None:
        return () not in (left, right)
    sizes = zip_longest(reversed(left), reversed(right), fillvalue=1)
    return not all(1 in (a, b) or a == b != -1 for a, b in sizes)


def _is_a_narrow_scalar(node: Node, inputs: Inputs) -> bool:
    return inputs[0].dtype in (dtypes.FLOAT16, dtypes.BFLOAT16) and not inputs[0].shape


def _complex_to_bool(node: Node, inputs: Inputs) -> bool:
    return inputs[0].dtype in dtypes.COMPLEX and node.dtypes[0] == dtypes.BOOL


def _binary(
    combine: Callable[[Bounds, Bounds], Bounds | None],
) -> Callable[[Node, Inputs, int], Bounds | None]:
    return lambda node, inputs, port: combine(*(e.bounds or type_range(e.dtype) for e in inputs))


def _product(x: Bounds, y: Bounds) -> Bounds:
    corners = [a * b for a in x for b in y]
    return min(corners), max(corners)


_CHECKED_DIVISOR = guard(_check_divisor, BY_ZERO, _may_divide_by_zero)
# The plain kernels raise an error of another class than a guard can.
_UNCHECKED_DIVISOR = host(BY_ZERO, _may_divide_by_zero)
_INEXACT_QUOTIENT = host("XLA can round an exact quotient down by one", floats)
_KEEPS_NAN = repair(keep_nan, DROPS_NAN, floats)

OPS = (
    OpInfo("Angle Complex ComplexAbs Imag Real Sign", COMPLEX),
    OpInfo(
        "Sigmoid",
        COMPLEX,
        [repair(_in_float32, "XLA's exponential overflows float16", takes(dtypes.FLOAT16))],
    ),
    OpInfo("Cos Sin Tanh", COMPLEX, algebra=algebra.OPAQUE),
    OpInfo("Exp", COMPLEX, algebra=algebra.EXPONENTIAL),
    OpInfo("Log", COMPLEX, algebra=algebra.LOGARITHM),
    OpInfo("Rsqrt Sqrt", COMPLEX, algebra=algebra.ROOT),
    OpInfo("Square", COMPLEX, algebra=algebra.PRODUCT),
    OpInfo(
        """Acos Acosh Asin Asinh Atan Atan2 Atanh BesselI0e BesselI1e Cosh Digamma Erfc Erfinv
        Expm1 Inv Lgamma Log1p MulNoNan NextAfter PopulationCount Rint Sinh Tan Xlog1py
        Xlogy""",
        REAL,
    ),
    OpInfo("ApproximateEqual SigmoidGrad TanhGrad", REAL, shape_check=same_shapes),
    OpInfo("BitwiseAnd BitwiseOr BitwiseXor IsFinite IsInf IsNan", REAL, algebra=algebra.OPAQUE),
    OpInfo(
        """BesselI0 BesselI1 Betainc Igamma IgammaGradA Igammac Polygamma RandomGammaGrad
        XlaReducePrecision Zeta _UnaryOpsComposition""",
        UNTESTED,
    ),
    OpInfo("Abs", REAL, algebra=algebra.CLAMP, evaluation=ARITHMETIC),
    OpInfo("Ceil Floor LogicalAnd LogicalOr", REAL, algebra=algebra.OPAQUE, evaluation=ARITHMETIC),
    OpInfo("Greater LessEqual", REAL, algebra=algebra.ABOVE, evaluation=ARITHMETIC),
    OpInfo("GreaterEqual Less", REAL, algebra=algebra.BELOW, evaluation=ARITHMETIC),
    OpInfo("RealDiv", REAL, algebra=algebra.QUOTIENT, evaluation=ARITHMETIC),
    OpInfo("Select SelectV2", COMPLEX, algebra=algebra.SPREADS, evaluation=ARITHMETIC),
    OpInfo(
        "Add AddV2",
        COMPLEX,
        algebra=algebra.SUM,
        evaluation=ARITHMETIC,
        bounds=_binary(lambda x, y: (x[0] + y[0], x[1] + y[1])),
    ),
    OpInfo(
        "AddN",
        COMPLEX,
        algebra=algebra.SUM,
        evaluation=ARITHMETIC,
        flops=lambda node, inputs, outputs: outputs[0].element_count * (len(inputs) - 1),
    ),
    OpInfo(
        "Sub",
        COMPLEX,
        algebra=algebra.SUM,
        evaluation=ARITHMETIC,
        bounds=_binary(lambda x, y: (x[0] - y[1], x[1] - y[0])),
    ),
    OpInfo(
        "Mul", COMPLEX, algebra=algebra.PRODUCT, evaluation=ARITHMETIC, bounds=_binary(_product)
    ),
    OpInfo("DivNoNan", COMPLEX, algebra=algebra.GUARDED_QUOTIENT),
    OpInfo("Xdivy", REAL, algebra=algebra.GUARDED_QUOTIENT),
    OpInfo("ToBool", REAL, [host("XLA does not raise on a narrow float", _is_a_narrow_scalar)]),
    OpInfo("SquaredDifference", COMPLEX, flops=2),
    OpInfo("Neg", COMPLEX, algebra=algebra.MOVES, evaluation=ARITHMETIC, undoes_itself=True),
    OpInfo("LogicalNot", REAL, evaluation=ARITHMETIC, undoes_itself=True),
    OpInfo("Conj", COMPLEX, algebra=algebra.MOVES, undoes_itself=True),
    OpInfo("Invert Reciprocal", REAL, undoes_itself=True),
    OpInfo("Div", REAL, [_CHECKED_DIVISOR], algebra=algebra.QUOTIENT, evaluation=ARITHMETIC),
    OpInfo("Mod", REAL, [_CHECKED_DIVISOR], evaluation=ARITHMETIC),
    OpInfo("FloorDiv", REAL, [_INEXACT_QUOTIENT, _CHECKED_DIVISOR], evaluation=ARITHMETIC),
    OpInfo(
        "FloorMod",
        REAL,
        [_CHECKED_DIVISOR],
        evaluation=ARITHMETIC,
        bounds=_binary(lambda x, y: (0, y[1] - 1) if y[0] > 0 else None),
    ),
    OpInfo("TruncateDiv", REAL, [_INEXACT_QUOTIENT, _UNCHECKED_DIVISOR]),
    OpInfo("TruncateMod", REAL, [_UNCHECKED_DIVISOR]),
    OpInfo(
        "Maximum",
        REAL,
        [_KEEPS_NAN],
        algebra=algebra.CLAMP,
        evaluation=ARITHMETIC,
        bounds=_binary(lambda x, y: (max(x[0], y[0]), max(x[1], y[1]))),
    ),
    OpInfo(
        "Minimum",
        REAL,
        [_KEEPS_NAN],
        algebra=algebra.CLAMP,
        evaluation=ARITHMETIC,
        bounds=_binary(lambda x, y: (min(x[0], y[0]), min(x[1], y[1]))),
    ),
    OpInfo("ClipByValue", UNTESTED, [host("XLA picks the other bound where they cross")]),
    OpInfo("Pow", REAL, [host("XLA is right only for exponents from 0 to 63", _has_wild_exponent)]),
    OpInfo("Round", REAL, [host("XLA cannot round integers", integers)]),
    OpInfo("Erf", REAL, [host(OTHER_NAN, takes(dtypes.FLOAT64))]),
    OpInfo("Ndtri", UNTESTED, [host("XLA returns infinity for a small probability")]),
    OpInfo(
        "RsqrtGrad",
        REAL,
        [repair(_cube_last, "XLA's cube can overflow before a small gradient scales it", floats)],
        shape_check=same_shapes,
    ),
    OpInfo(
        "ReciprocalGrad SqrtGrad",
        REAL,
        [repair(_keep_zero_gradient, "XLA turns a zero gradient into NaN at a pole", floats)],
        shape_check=same_shapes,
    ),
    OpInfo(
        "LeftShift RightShift",
        REAL,
        [
            repair(
                _clamp_shift, "XLA does not clamp the count to the type's width", _may_shift_too_far
            )
        ],
    ),
    OpInfo(
        "Equal NotEqual",
        COMPLEX,
        [host("XLA raises if the shapes turn out not to broadcast", _tolerates_a_shape_clash)],
        algebra=algebra.OPAQUE,
        evaluation=ARITHMETIC,
    ),
    OpInfo("Bucketize", REAL, [repair(_last_bucket, "XLA puts NaN in the first bucket", floats)]),
    OpInfo(
        "Cast",
        COMPLEX,
        [host("XLA also looks at the imaginary part", _complex_to_bool)],
        evaluation=MOVES_SIZES,
        bounds=of_first_input,
        reshapes=True,
        flops=0,
    ),
    OpInfo("Bitcast", COMPLEX, algebra=algebra.OPAQUE, flops=0),
    OpInfo("FakeQuantWithMinMaxArgs", REAL),
    OpInfo("FakeQuantWithMinMaxArgsGradient", REAL, shape_check=same_shapes),
    OpInfo("FakeQuantWithMinMaxVars", UNTESTED, [host("XLA returns NaN for an empty range")]),
    OpInfo("QuantizeAndDequantizeV2", UNTESTED, [host(OTHER_NAN)]),
    OpInfo(
        """Dequantize FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannel
        FakeQuantWithMinMaxVarsPerChannelGradient QuantizeAndDequantizeV3
        QuantizeAndDequantizeV4 UniformDequantize UniformQuantize UniformQuantizedAdd
        UniformQuantizedClipByValue UniformRequantize XlaDequantize""",
        UNTESTED,
    ),
)
