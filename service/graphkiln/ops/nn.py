"""Activations, losses, normalizations and convolutions."""

import math
from collections.abc import Iterator, Sequence

from graphkiln import dtypes
from graphkiln.ir.builder import Builder
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops import algebra, convolutions
from graphkiln.ops.common import (
    UNCHECKED_ON_A_GPU,
    compare,
    floats,
    in_range,
    is_large,
    known_size,
    like,
    overwritten,
    size_of,
)
from graphkiln.ops.elementwise import keep_nan
from graphkiln.ops.records import (
    BAD_INDEX,
    DROPS_NAN,
    OTHER_NAN,
    REAL,
    UNTESTED,
    Check,
    Condition,
    Inputs,
    OpInfo,
    Rule,
    guard,
    host,
    repair,
)
from graphkiln.ops.sizes import Holds, ShapeCheck, Sizes, same_shapes

_SELU_SCALE = 1.0507009873554805
_DEEP = 32
_FEWEST_FAST_CHANNELS = 8


def _mask_by_product(build: Builder, node: Node) -> list[Tensor]:
    """Loss scaling relies on an overflowed gradient staying visible."""
    gradients, features = node.inputs
    passes = compare(build, "Greater", features, 0)
    if node.op == "Relu6Grad":
        passes = build.op("LogicalAnd", passes, compare(build, "Less", features, 6))
    masked = build.op("Mul", gradients, like(build, gradients, 0))
    return [build.op("SelectV2", passes, Tensor(node), masked)]


def _linear_unless_negative(build: Builder, node: Node) -> list[Tensor]:
    gradients, outputs = node.inputs
    return [build.op("SelectV2", compare(build, "Less", outputs, 0), Tensor(node), gradients)]


def _linear_at_zero(build: Builder, node: Node) -> list[Tensor]:
    gradients, outputs = node.inputs
    linear = build.op("Mul", gradients, like(build, gradients, _SELU_SCALE))
    return [build.op("SelectV2", compare(build, "Equal", outputs, 0), linear, Tensor(node))]


def _count_unlabelled(build: Builder, node: Node) -> list[Tensor]:
    """TensorFlow multiplies the zero by the infinity."""
    logits, labels = node.inputs
    both = compare(build, "Equal", logits, -math.inf), compare(build, "Equal", labels, 0)
    found = build.op("Any", build.op("LogicalAnd", *both), build.const(-1, dtypes.INT32))
    return [overwritten(build, Tensor(node), found, math.nan), Tensor(node, 1)]


def _check_labels(build: Builder, node: Node) -> Check | None:
    classes = size_of(build, node.inputs[0], -1)
    return in_range(build, node.inputs[1], classes, "A label is outside the valid range")


def _trains_in_float32(node: Node, inputs: Inputs) -> bool:
    return bool(node.attr("is_training")) and inputs[0].dtype == dtypes.FLOAT32


def _centre(build: Builder, node: Node) -> list[Tensor]:
    """XLA takes the variance as the difference of two means, which cancel unless both are small."""
    values, layout = node.inputs[0], node.attr("data_format").decode()
    axes = [axis for axis, letter in enumerate(layout) if letter != "C"]
    centre = build.op("Mean", values, build.const(axes, dtypes.INT32), keep_dims=True)
    node.inputs[0] = build.op("Sub", values, centre)
    shift = build.op("Reshape", centre, build.const([-1], dtypes.INT32))
    share = build.op("Mul", shift, like(build, shift, node.attr("exponential_avg_factor")))
    result, running_mean, variance, saved_mean, *rest = node.outputs
    running_mean = build.op("AddV2", running_mean, share)
    return [result, running_mean, variance, build.op("AddV2", saved_mean, shift), *rest]


def _is_large_and_narrow(node: Node, inputs: Inputs) -> bool:
    kernel = inputs[1].shape
    is_narrow = kernel is not None and 0 < kernel[2] < _FEWEST_FAST_CHANNELS
    return is_narrow and _is_large_unless(convolutions.FORWARD)(node, inputs)


def _is_large_unless(form: Rule) -> Condition:
    return lambda node, inputs: is_large(node, inputs) and not form.fits(node, inputs)


def _has_many_weights(node: Node, inputs: Inputs) -> bool:
    """XLA's time for a depthwise filter's gradient grows with the square of the channels."""
    is_deep = node.attr("data_format") == b"NHWC" and known_size(inputs[0], -1) >= _DEEP
    return is_deep or is_large(node, inputs)


def _omits_batch_and_depth(node: Node, inputs: Inputs) -> bool:
    """Conv2DBackpropInput also takes its input's size as just a height and a width."""
    return inputs[0].shape != (4,)


def _statistics_are_vectors(sizes: Sizes) -> list[Holds]:
    return [len(sizes.of(position)) == 1 for position in (3, 4)]


def _channels_fit(sizes: Sizes) -> Iterator[Holds]:
    """XLA would take a multiple for groups."""
    images, kernel = sizes.of(0), sizes.of(1)
    if len(images) == len(kernel) == 4:
        channels = images[1 if sizes.node.attr("data_format") == b"NCHW" else 3]
        yield from sizes.same([channels], kernel[2:3])


def _broadcasts_classes(node: Node, inputs: Inputs) -> bool:
    logits, labels = (each.shape[-1] if each.shape else -1 for each in inputs)
    return logits != labels and 1 in (logits, labels)


def _convolution(
    names: str,
    kernel: int,
    rules: Sequence[Rule] = (),
    slower: Condition | None = None,
    depthwise: bool = False,
    check: ShapeCheck | None = None,
    faster: Rule | None = None,
) -> OpInfo:
    """`kernel` is a position among the inputs and then the outputs. The forward result's is 2."""

    def count(node: Node, inputs: Inputs, outputs: Inputs) -> float:
        tensors = (*inputs, *outputs)
        weights = tensors[kernel]
        channels = known_size(weights, -1) * (known_size(weights, -2) if depthwise else 1)
        return 2 * tensors[2].element_count * weights.element_count / max(channels, 1)

    return OpInfo(
        names,
        REAL,
        rules,
        algebra=algebra.CONTRACTION,
        shape_check=check,
        heavy=True,
        slower_on_cpu=slower,
        faster_on_cpu=faster,
        convolves=True,
        flops=count,
    )


BATCH_NORMS = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
BATCH_NORM_GRADIENTS = "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3"

OPS = (
    OpInfo("BiasAdd BiasAddV1", REAL, algebra=algebra.SUM),
    OpInfo("BiasAddGrad", REAL, algebra=algebra.REDUCED_SUM),
    OpInfo("Elu LeakyRelu Selu Softplus Softsign", REAL),
    OpInfo("LeakyReluGrad SoftplusGrad SoftsignGrad", REAL, shape_check=same_shapes),
    OpInfo("Relu", REAL, algebra=algebra.CLAMP),
    OpInfo("Relu6", REAL, [repair(keep_nan, DROPS_NAN, floats)]),
    OpInfo(
        "Relu6Grad ReluGrad",
        REAL,
        [repair(_mask_by_product, "XLA hides a gradient that is NaN or infinite", floats)],
        shape_check=same_shapes,
        algebra=algebra.MOVES,
    ),
    OpInfo(
        "EluGrad",
        REAL,
        [repair(_linear_unless_negative, OTHER_NAN, floats)],
        shape_check=same_shapes,
    ),
    OpInfo(
        "SeluGrad",
        REAL,
        [repair(_linear_at_zero, "XLA takes the other slope at zero", floats)],
        shape_check=same_shapes,
    ),
    OpInfo("LogSoftmax Softmax", REAL, flops=5),
    OpInfo(
        "SoftmaxCrossEntropyWithLogits",
        REAL,
        [
            host(OTHER_NAN, _broadcasts_classes),
            repair(_count_unlabelled, "XLA skips a logit of -inf whose label is zero"),
        ],
        flops=8,
    ),
    OpInfo(
        "SparseSoftmaxCrossEntropyWithLogits",
        REAL,
        [UNCHECKED_ON_A_GPU, guard(_check_labels, BAD_INDEX)],
        flops=8,
    ),
    OpInfo(
        BATCH_NORMS,
        REAL,
        [
            repair(
                _centre, "XLA loses the variance of data that is far from zero", _trains_in_float32
            )
        ],
        shape_check=_statistics_are_vectors,
        heavy=True,
        flops=5,
    ),
    OpInfo(BATCH_NORM_GRADIENTS, REAL, heavy=True, flops=8),
    OpInfo("LRN", UNTESTED, [host(OTHER_NAN)]),
    OpInfo("LRNGrad", UNTESTED),
    _convolution("Conv", 1),
    _convolution("Conv2D", 1, slower=_is_large_and_narrow, faster=convolutions.FORWARD),
    _convolution(
        "Conv2DBackpropInput",
        1,
        [host("XLA needs all four input sizes", _omits_batch_and_depth)],
        faster=convolutions.INPUT_GRADIENT,
    ),
    _convolution("Conv2DBackpropFilter", 3, faster=convolutions.FILTER_GRADIENT),
    _convolution("Conv3D Conv3DBackpropInputV2", 1, slower=is_large),
    _convolution("Conv3DBackpropFilterV2", 3, slower=is_large),
    _convolution(
        "DepthwiseConv2dNative",
        1,
        slower=_is_large_unless(convolutions.FORWARD),
        depthwise=True,
        check=_channels_fit,
        faster=convolutions.FORWARD,
    ),
    _convolution(
        "DepthwiseConv2dNativeBackpropInput",
        1,
        slower=_is_large_unless(convolutions.INPUT_GRADIENT),
        depthwise=True,
        faster=convolutions.INPUT_GRADIENT,
    ),
    _convolution(
        "DepthwiseConv2dNativeBackpropFilter", 3, slower=_has_many_weights, depthwise=True
    ),
    OpInfo(
        "UniformQuantizedConvolution XlaConv XlaConvV2 _FusedBatchNormEx _FusedConv2D",
        UNTESTED,
        heavy=True,
    ),
)
