"""Reductions, scans, sorts and searches."""

import math
import sys

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Bounds, Facts
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops import algebra
from graphkiln.ops.common import (
    UNCHECKED_ON_A_GPU,
    attr_is,
    below,
    compare,
    floats,
    like,
    not_negative,
    overwritten,
    wide,
)
from graphkiln.ops.records import (
    BAD_INDEX,
    COMPLEX,
    DROPS_NAN,
    NEVER_GROWS,
    NO_TEST,
    ON_CONSTANTS,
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

_LARGEST = {
    dtypes.FLOAT16: 65504.0,
    dtypes.BFLOAT16: 2.0**128 - 2.0**120,
    dtypes.FLOAT32: 2.0**128 - 2.0**104,
    dtypes.FLOAT64: sys.float_info.max,
}


def _keep_reduced_nan(build: Builder, node: Node) -> list[Tensor]:
    values, axes = node.inputs
    found = build.op("Any", build.op("IsNan", values), axes, keep_dims=node.attr("keep_dims"))
    return [overwritten(build, Tensor(node), found, math.nan)]


def _pass_over_nan(build: Builder, node: Node) -> list[Tensor]:
    """TensorFlow starts from the worst finite value, and moves on only to a better one."""
    values = node.inputs[0]
    largest = _LARGEST[values.dtype]
    better, start = ("Less", largest) if node.op == "ArgMin" else ("Greater", -largest)
    worst = like(build, values, start)
    node.inputs[0] = build.op("SelectV2", build.op(better, values, worst), values, worst)
    return node.outputs


def _tie_zeros(build: Builder, node: Node) -> list[Tensor]:
    values = node.inputs[0]
    node.inputs[0] = overwritten(build, values, compare(build, "Equal", values, 0), 0)
    return node.outputs


def _positions_along(tensor: Facts, axis: int) -> Bounds | None:
    if tensor.shape is None or not -len(tensor.shape) <= axis < len(tensor.shape):
        return None
    return 0, tensor.shape[axis] - 1


def _winning_position(node: Node, inputs: Inputs, port: int) -> Bounds | None:
    values, axis = inputs
    return _positions_along(values, axis.bounds[0]) if axis.value and axis.bounds else None


def _check_segment_ids(build: Builder, node: Node) -> Check | None:
    count = wide(build, node.inputs[2])
    return below(build, node.inputs[1], count, "A segment id is out of range")


def _is_no_vector(node: Node, inputs: Inputs) -> bool:
    values, _, weights = inputs
    return not values.proven or len(values.shape or ()) != 1 or len(weights.shape or ()) > 1


def _has_odd_weights(node: Node, inputs: Inputs) -> bool:
    """Any empty tensor stands for none, but XLA takes only a vector."""
    shape = inputs[2].shape or ()
    return len(shape) > 1 and 0 in shape


def _check_bins(build: Builder, node: Node) -> Check | None:
    return not_negative(build, node.inputs[0], "A value to count is negative")


PASSES_OVER_NAN = repair(_pass_over_nan, "XLA may pick a NaN, which TensorFlow passes over", floats)
_CHECKED_SEGMENTS = guard(_check_segment_ids, BAD_INDEX)

OPS = (
    OpInfo("Cumsum Sum", COMPLEX, algebra=algebra.REDUCED_SUM, evaluation=ON_CONSTANTS),
    OpInfo("Prod", COMPLEX, algebra=algebra.REDUCED_PRODUCT, evaluation=ON_CONSTANTS),
    OpInfo("All Any Cumprod", REAL, evaluation=ON_CONSTANTS),
    OpInfo("Mean", COMPLEX, algebra=algebra.MEAN),
    OpInfo("L2Loss", REAL, flops=2),
    OpInfo(
        "Max Min",
        REAL,
        [repair(_keep_reduced_nan, DROPS_NAN, floats)],
        algebra=algebra.EXTREMUM,
        evaluation=ON_CONSTANTS,
    ),
    OpInfo(
        "ArgMax ArgMin", REAL, [PASSES_OVER_NAN], algebra=algebra.OPAQUE, bounds=_winning_position
    ),
    OpInfo("EuclideanNorm", UNTESTED, [host("XLA keeps the sign when it reduces over no axis")]),
    OpInfo("CumulativeLogsumexp InTopKV2", UNTESTED, [host(OTHER_NAN)]),
    OpInfo(
        "TopKV2",
        REAL,
        [
            host("XLA returns the elements in another order", attr_is("sorted", False)),
            repair(_tie_zeros, "XLA ranks 0 above -0", floats),
        ],
        algebra=algebra.OPAQUE,
        bounds=lambda node, inputs, port: _positions_along(inputs[0], -1) if port == 1 else None,
    ),
    OpInfo("ApproxTopK XlaKeyValueSort XlaSort", UNTESTED),
    OpInfo("LowerBound UpperBound", UNTESTED, [host("XLA counts where TensorFlow bisects")]),
    OpInfo(
        "Bincount",
        REAL,
        [
            host("XLA counts each row of a matrix apart", _is_no_vector),
            guard(_check_bins, BAD_INDEX),
        ],
    ),
    OpInfo("DenseBincount", REAL, [host(NO_TEST, _has_odd_weights), guard(_check_bins, BAD_INDEX)]),
    OpInfo("UnsortedSegmentProd UnsortedSegmentSum", REAL, [UNCHECKED_ON_A_GPU, _CHECKED_SEGMENTS]),
    OpInfo(
        "UnsortedSegmentMax UnsortedSegmentMin", REAL, [host(OTHER_NAN, floats), _CHECKED_SEGMENTS]
    ),
    OpInfo("SegmentMaxV2 SegmentMinV2 SegmentProdV2 SegmentSumV2", UNTESTED),
    OpInfo("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", pads_its_result=True),
    OpInfo("Unique UniqueV2 Where", UNTESTED, pads_its_result=True),
    OpInfo("ListDiff", UNTESTED, evaluation=NEVER_GROWS),
)
