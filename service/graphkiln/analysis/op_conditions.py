"""The circumstances under which a row of the op table applies to a node."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest

from graphkiln import dtypes
from graphkiln.analysis.facts import Facts
from graphkiln.ir.graph import Node

Condition = Callable[[Node, Sequence[Facts]], bool]

_LARGEST_EXACT_EXPONENT = 63
_UINT8_VALUES = 256
_LARGEST_WINDOW = 25


def always(node: Node, inputs: Sequence[Facts]) -> bool:
    return True


def takes(*choices: int) -> Condition:
    """The first input, or the variable that it points at, has one of these types."""
    return lambda node, inputs: inputs[0].spec.dtype in choices


floats = takes(*dtypes.FLOATS)
integers = takes(*dtypes.INTEGERS)


def attr_is(name: str, value: object) -> Condition:
    return lambda node, inputs: bool(node.attr(name) == value)


def unknown_value(position: int) -> Condition:
    return lambda node, inputs: not (inputs[position].value and inputs[position].proven)


def checks_indices(node: Node, inputs: Sequence[Facts]) -> bool:
    return bool(node.attr("bad_indices_policy") != b"IGNORE")


def has_a_lenient_gpu_kernel(node: Node, inputs: Sequence[Facts]) -> bool:
    """For some other types, TensorFlow falls back on its CPU kernel, which raises."""
    common = any(each.spec.dtype in (dtypes.FLOAT16, dtypes.FLOAT32) for each in inputs)
    return common and node.attr("bad_indices_policy") != b"ERROR"


def gathers_leniently(node: Node, inputs: Sequence[Facts]) -> bool:
    has_rank = inputs[0].proven and inputs[0].shape is not None
    return has_rank and not has_batch_dims(node, inputs) and has_a_lenient_gpu_kernel(node, inputs)


def has_batch_dims(node: Node, inputs: Sequence[Facts]) -> bool:
    return bool(node.attr("batch_dims"))


def trains_in_float32(node: Node, inputs: Sequence[Facts]) -> bool:
    return bool(node.attr("is_training")) and inputs[0].dtype == dtypes.FLOAT32


def indices_may_be_flat(node: Node, inputs: Sequence[Facts]) -> bool:
    return len(inputs[node.input_names.index("indices")].shape or ()) < 2


def is_nonzero(divisor: Facts) -> bool:
    if divisor.value and divisor.proven:
        return bool(divisor.value.array.all())
    return divisor.within(1, 2**64) or divisor.within(-(2**63), -1)


def may_divide_by_zero(node: Node, inputs: Sequence[Facts]) -> bool:
    return integers(node, inputs) and not is_nonzero(inputs[1])


def has_wild_exponent(node: Node, inputs: Sequence[Facts]) -> bool:
    return integers(node, inputs) and not inputs[1].within(0, _LARGEST_EXACT_EXPONENT)


def bit_width(dtype: int) -> int:
    return int(dtypes.name(dtype).removeprefix("u").removeprefix("int"))


def may_shift_too_far(node: Node, inputs: Sequence[Facts]) -> bool:
    return not inputs[1].within(0, bit_width(inputs[0].dtype) - 1)


def tolerates_a_shape_clash(node: Node, inputs: Sequence[Facts]) -> bool:
    """Equal may answer False to shapes that do not broadcast. Those are ruled out only if known."""
    if node.attr("incompatible_shape_error"):
        return False
    left, right = (each.shape if each.proven else None for each in inputs)
    if left is None or right is None:
        return () not in (left, right)
    sizes = zip_longest(reversed(left), reversed(right), fillvalue=1)
    return not all(1 in (a, b) or a == b != -1 for a, b in sizes)


def complex_to_bool(node: Node, inputs: Sequence[Facts]) -> bool:
    return inputs[0].dtype in dtypes.COMPLEX and node.dtypes[0] == dtypes.BOOL


def may_stride(node: Node, inputs: Sequence[Facts]) -> bool:
    return not inputs[node.input_names.index("strides")].within(-1, 1)


def omits_batch_and_depth(node: Node, inputs: Sequence[Facts]) -> bool:
    """Conv2DBackpropInput also takes its input's size as just a height and a width."""
    return inputs[0].shape != (4,)


def is_deeper_than_its_indices(node: Node, inputs: Sequence[Facts]) -> bool:
    narrow = inputs[0].dtype in (dtypes.UINT8, dtypes.INT8)
    depth = _UINT8_VALUES if inputs[0].dtype == dtypes.UINT8 else _UINT8_VALUES // 2
    return narrow and not inputs[1].within(0, depth)


def small_known_windows(node: Node, inputs: Sequence[Facts]) -> bool:
    """A pool over float NHWC images of a proven size, whose windows have few elements."""
    images, window, strides = inputs[0], node.attr("ksize"), node.attr("strides")
    if node.attr("data_format") != b"NHWC" or node.attr("padding") == b"EXPLICIT":
        return False
    if not images.proven or images.dtype not in dtypes.FLOATS or not images.shape:
        return False
    if not len(images.shape) == len(window) == len(strides) == 4 or 0 in images.shape:
        return False
    spatial = {window[0], window[3], strides[0], strides[3]} == {1} and min(*window, *strides) > 0
    fits = images.shape[1] >= window[1] and images.shape[2] >= window[2]
    return spatial and fits and max(math.prod(window), math.prod(strides)) <= _LARGEST_WINDOW
