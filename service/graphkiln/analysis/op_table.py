"""What to do with each op that has an XLA kernel, so that results stay TensorFlow's.

It applies under `semantics=tensorflow`, to ops whose kernel, types and shapes XLA accepts. The
first row that fits a node decides. An op that no row fits is compiled only if it is vouched for.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from graphkiln import dtypes
from graphkiln.analysis import constants, vouched_ops, xla_ops
from graphkiln.analysis import op_conditions as when
from graphkiln.analysis.facts import Facts
from graphkiln.ir.graph import Node


class Action(Enum):
    COMPILE = "compile"
    GUARD = "guard"
    """Compile it, after a host check that raises where TensorFlow's kernel would."""
    REPAIR = "repair"
    """Compile it with a few more ops that restore TensorFlow's result."""
    HOST = "host"


class Treatment(NamedTuple):
    action: Action
    reason: str = ""
    """How XLA's kernel differs, as a clause for the report."""
    remedy: str = ""
    """The name of the guard or of the repair."""


class Row(NamedTuple):
    ops: str
    """Names with spaces between them."""
    condition: when.Condition
    treatment: Treatment
    targets: tuple[str, ...] = ("cpu", "cuda")


def _host(reason: str) -> Treatment:
    return Treatment(Action.HOST, reason)


def _guard(remedy: str, reason: str) -> Treatment:
    return Treatment(Action.GUARD, reason, remedy)


def _repair(remedy: str, reason: str) -> Treatment:
    return Treatment(Action.REPAIR, reason, remedy)


PLAIN = Treatment(Action.COMPILE)
UNVOUCHED = _host("no test shows that XLA's kernel gives the same results")
RANDOM = _host("XLA would draw other numbers from the same seed")

_BAD_INDEX = "XLA does not raise on an index that is out of range"
_OTHER_MAXIMUM = "XLA may send the gradient to another of equal maxima"
_BY_ZERO = "XLA does not raise on a division by zero"
_DROPS_NAN = "XLA may turn NaN into a number"
_OTHER_NAN = "XLA treats NaN or infinity differently"

_SCATTERS_BY_POINT = """ScatterNd TensorScatterAdd TensorScatterSub TensorScatterUpdate
    TensorScatterMax TensorScatterMin ResourceScatterNdAdd ResourceScatterNdSub
    ResourceScatterNdUpdate"""

_HOST_ROWS = (
    Row("FloorDiv TruncateDiv", when.floats, _host("XLA can round an exact quotient down by one")),
    # The plain kernels raise an error of another class than a guard can.
    Row("TruncateDiv TruncateMod", when.may_divide_by_zero, _host(_BY_ZERO)),
    Row("ResourceScatterDiv", when.always, _host(_BY_ZERO)),
    Row("Pow", when.has_wild_exponent, _host("XLA is right only for exponents from 0 to 63")),
    Row("Round", when.integers, _host("XLA cannot round integers")),
    Row("Erf", when.takes(dtypes.FLOAT64), _host(_OTHER_NAN)),
    Row("Ndtri", when.always, _host("XLA returns infinity for a small probability")),
    Row("Cast", when.complex_to_bool, _host("XLA also looks at the imaginary part")),
    Row("ClipByValue", when.always, _host("XLA picks the other bound where they cross")),
    Row(
        "Equal NotEqual",
        when.tolerates_a_shape_clash,
        _host("XLA raises if the shapes turn out not to broadcast"),
    ),
    Row("EuclideanNorm", when.always, _host("XLA keeps the sign when it reduces over no axis")),
    Row(
        "TopKV2", when.attr_is("sorted", False), _host("XLA returns the elements in another order")
    ),
    Row("LowerBound UpperBound", when.always, _host("XLA counts where TensorFlow bisects")),
    Row(
        """AdjustHue CumulativeLogsumexp ExtractImagePatches InTopKV2 LRN MatrixTriangularSolve
        QuantizeAndDequantizeV2 RGBToHSV ResourceApplyAdaMax ResourceApplyFtrl
        ResourceApplyFtrlV2""",
        when.always,
        _host(_OTHER_NAN),
    ),
    Row(
        """ResourceScatterMax ResourceScatterMin TensorScatterMax TensorScatterMin
        UnsortedSegmentMax UnsortedSegmentMin""",
        when.floats,
        _host(_OTHER_NAN),
    ),
    Row("FakeQuantWithMinMaxVars", when.always, _host("XLA returns NaN for an empty range")),
    Row("MatrixInverse MatrixSolve", when.always, _host("XLA does not raise on a singular matrix")),
    Row("SelfAdjointEigV2 Svd", when.always, _host("XLA gives the vectors other signs")),
    Row(
        "MaxPool MaxPoolGrad",
        when.attr_is("padding", b"EXPLICIT"),
        _host("XLA cannot pool with explicit padding"),
    ),
    Row("MaxPoolGrad", when.small_known_windows, _repair("first_largest", _OTHER_MAXIMUM)),
    Row("MaxPoolGrad MaxPoolGradV2", when.always, _host(_OTHER_MAXIMUM)),
    Row("MaxPool3DGrad", when.always, _host("XLA sends the gradient to only one of equal maxima")),
    Row("ResizeBilinearGrad", when.always, _host("XLA weights the pixels differently")),
    Row("Conv2DBackpropInput", when.omits_batch_and_depth, _host("XLA needs all four input sizes")),
    Row(
        "ResourceStridedSliceAssign TensorStridedSliceUpdate",
        when.may_stride,
        _host("XLA cannot assign to a slice that skips elements"),
    ),
    Row("OneHot", when.is_deeper_than_its_indices, _host("XLA's positions would wrap around")),
    Row("InvertPermutation SparseToDense", when.always, _host(_BAD_INDEX)),
    Row("ResourceGather", when.has_batch_dims, _host("XLA clamps an index into its own batch")),
    # A guard could not say what the plain kernel would do with these.
    Row("GatherV2", when.unknown_value(2), UNVOUCHED),
    Row(_SCATTERS_BY_POINT, when.indices_may_be_flat, UNVOUCHED),
)

_NOT_ZEROS = "XLA clamps an index that is out of range, where TensorFlow gives zeros on a GPU"

# TensorFlow's GPU kernels do not raise on a bad index, so these come before the guards.
_GPU_ROWS = (
    Row(
        "Gather GatherV2 ResourceGather",
        when.gathers_leniently,
        _repair("zero_bad_slices", _NOT_ZEROS),
        ("cuda",),
    ),
    Row(
        "GatherNd", when.has_a_lenient_gpu_kernel, _repair("zero_bad_points", _NOT_ZEROS), ("cuda",)
    ),
    # As on a GPU, XLA skips such an update, and gives NaN for such a label.
    Row(
        f"""{_SCATTERS_BY_POINT} ResourceScatterAdd ResourceScatterMul ResourceScatterSub
        ResourceScatterUpdate UnsortedSegmentProd UnsortedSegmentSum
        SparseSoftmaxCrossEntropyWithLogits""",
        when.has_a_lenient_gpu_kernel,
        PLAIN,
        ("cuda",),
    ),
)

_GUARD_ROWS = (
    Row("Div FloorDiv FloorMod Mod", when.may_divide_by_zero, _guard("divisor", _BY_ZERO)),
    Row(
        """Gather GatherV2 ResourceGather ResourceScatterAdd ResourceScatterMax ResourceScatterMin
        ResourceScatterMul ResourceScatterSub ResourceScatterUpdate""",
        when.always,
        _guard("indices", _BAD_INDEX),
    ),
    Row(f"GatherNd {_SCATTERS_BY_POINT}", when.checks_indices, _guard("points", _BAD_INDEX)),
    Row(
        "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum",
        when.always,
        _guard("segment_ids", _BAD_INDEX),
    ),
    Row("SparseSoftmaxCrossEntropyWithLogits", when.always, _guard("labels", _BAD_INDEX)),
    Row("Slice StridedSlice", constants.slices_anywhere, _guard("window", _BAD_INDEX)),
    Row("Bincount DenseBincount", when.always, _guard("bins", _BAD_INDEX)),
    Row("ReverseSequence", when.always, _guard("lengths", _BAD_INDEX)),
    Row("MatrixBandPart", when.always, _guard("band", "XLA accepts a band wider than the matrix")),
)

_REPAIR_ROWS = (
    Row("Maximum Minimum Relu6", when.floats, _repair("keep_nan", _DROPS_NAN)),
    Row("Max Min", when.floats, _repair("keep_reduced_nan", _DROPS_NAN)),
    Row(
        "ArgMax ArgMin MaxPool MaxPool3D MaxPoolV2",
        when.floats,
        _repair("pass_over_nan", "XLA may pick a NaN, which TensorFlow passes over"),
    ),
    Row("TopKV2", when.floats, _repair("tie_zeros", "XLA ranks 0 above -0")),
    Row("Bucketize", when.floats, _repair("last_bucket", "XLA puts NaN in the first bucket")),
    Row(
        "Relu6Grad ReluGrad",
        when.floats,
        _repair("mask_by_product", "XLA hides a gradient that is NaN or infinite"),
    ),
    Row("EluGrad", when.floats, _repair("linear_unless_negative", _OTHER_NAN)),
    Row("SeluGrad", when.floats, _repair("linear_at_zero", "XLA takes the other slope at zero")),
    Row(
        "ReciprocalGrad RsqrtGrad SqrtGrad",
        when.floats,
        _repair("keep_zero_gradient", "XLA turns a zero gradient into NaN at a pole"),
    ),
    Row(
        "SoftmaxCrossEntropyWithLogits",
        when.always,
        _repair("count_unlabelled", "XLA skips a logit of -inf whose label is zero"),
    ),
    Row(
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
        when.trains_in_float32,
        _repair("centre", "XLA loses the variance of data that is far from zero"),
    ),
    Row(
        "LeftShift RightShift",
        when.may_shift_too_far,
        _repair("clamp_shift", "XLA does not clamp the count to the type's width"),
    ),
)

ROWS = (*_HOST_ROWS, *_GPU_ROWS, *_GUARD_ROWS, *_REPAIR_ROWS)


def _by_op(rows: Sequence[Row]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        for op in row.ops.split():
            found[op].append(row)
    return dict(found)


_ROWS_BY_OP = _by_op(ROWS)


def treatment(node: Node, inputs: Sequence[Facts], target: str) -> Treatment:
    """`target` is `cpu` or `cuda`."""
    rows = (row for row in _ROWS_BY_OP.get(node.op, ()) if target in row.targets)
    found = next((row.treatment for row in rows if row.condition(node, inputs)), PLAIN)
    if found.action is Action.HOST or _is_vouched_for(node, inputs):
        return found
    return RANDOM if xla_ops.is_random(node) else UNVOUCHED


def _is_vouched_for(node: Node, inputs: Sequence[Facts]) -> bool:
    if node.op in vouched_ops.ANY_DTYPE:
        return True
    types = [*node.dtypes, *(each.spec.dtype for each in inputs)]
    return node.op in vouched_ops.NOT_COMPLEX and dtypes.COMPLEX.isdisjoint(types)
