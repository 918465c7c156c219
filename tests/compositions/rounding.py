"""Finds the elements of a program's results that TensorFlow itself does not settle.

It runs the graph op by op, with each result off by as much as another correct kernel might make it.
"""

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

EPSILONS = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "complex64": 2**-23}
EPSILONS |= {"float64": 2**-52, "complex128": 2**-52}

_EXACT = {"AddV2", "Sub", "Mul", "Square", "Neg", "Abs", "Cast", "Floor", "Sign", "Const"}
_EXACT |= {"Maximum", "Minimum", "Max", "Min", "Relu", "Relu6", "SelectV2", "Identity", "Reshape"}
_EXACT |= {"BroadcastTo", "Transpose", "StridedSlice", "ConcatV2", "Split", "Roll", "GatherV2"}
_EXACT |= {"TensorStridedSliceUpdate", "StridedSliceGrad", "Slice", "Tile", "Fill", "ZerosLike"}
_SUMS = {"Sum", "Mean", "Cumsum", "MatMul", "AddN", "UnsortedSegmentSum"}
_ULPS = 8


def evaluate(graph, inputs, seed=None):
    """With no seed, it gives what the kernels give, and with 0, the best that any could."""
    values = {each.name: tf.constant(x) for each, x in zip(graph.inputs, inputs, strict=True)}
    random = np.random.default_rng(seed)
    for op in graph.get_operations():
        if op.type != "Placeholder" and op.outputs:
            given = [values[each.name] for each in op.inputs]
            for output, value in zip(op.outputs, _run(op, given), strict=True):
                values[output.name] = value
                if seed == 0 and "T" in op.node_def.attr:
                    values[output.name] = _precise(op, value, given)
                elif seed and value.dtype.name in EPSILONS:
                    values[output.name] = _off(op, given, value, random)
    return [as_array(values[each.name]) for each in graph.outputs]


def _precise(op, value, given):
    """What a kernel that rounds only once would give."""
    if (
        op.type in _EXACT
        or not value.dtype.is_floating
        or any(e.dtype != value.dtype for e in given)
    ):
        return value
    attrs = _attrs(op) | {"T": tf.float64.as_datatype_enum}
    return tf.cast(
        _execute(op, [tf.cast(each, tf.float64) for each in given], attrs)[0], value.dtype
    )


def _attrs(op):
    return {name: op.get_attr(name) for name in op.node_def.attr if name[0] != "_"}


def _execute(op, given, attrs):
    flat = tuple(part for pair in attrs.items() for part in pair)
    return execute.execute(op.type.encode(), len(op.outputs), given, flat, context.context())


def _run(op, given):
    if op.type == "Const":
        return [tf.constant(tf.make_ndarray(op.get_attr("value")))]
    return _execute(op, given, _attrs(op))


def _off(op, given, value, random):
    exact = as_array(value)
    is_complex = value.dtype.is_complex
    wide = exact.astype(complex if is_complex else float)
    with np.errstate(all="ignore"):
        scale = np.where(np.isfinite(wide), abs(wide), 0)
        if op.type in _SUMS:
            # In another order, the terms may cancel less, or overflow halfway.
            sizes = [_finite_size(e) if e.dtype == value.dtype else e for e in given]
            scale = abs(as_array(_run(op, sizes)[0]).astype(wide.dtype))
            terms = max(np.size(each) for each in given) / max(exact.size, 1)
            scale = np.where(np.isnan(scale), np.inf, scale) * np.sqrt(max(terms, 1))
            if op.type == "Mean":
                total = (scale * np.sqrt(terms)).astype(exact.dtype).astype(wide.dtype)
                scale = np.where(np.isinf(total), np.inf, scale)
            wide = np.where(np.isinf(scale), random.choice([0, np.nan]), wide)
        elif op.type == "Elu":  # TensorFlow subtracts 1 from the exponential.
            scale = np.maximum(scale, 1)
        elif op.type in _EXACT and not is_complex:
            scale = scale * 0
        shift = random.choice([-1, 1], exact.shape) * random.uniform(0.2, 1, exact.shape)
        if is_complex:
            shift = shift + 1j * random.uniform(-1, 1, exact.shape)
            wide = np.where(np.isfinite(wide), wide, random.uniform(-1, 1))
        wide = wide + shift * scale * _ULPS * EPSILONS[exact.dtype.name]
        # Kernels flush denormal numbers and sign zeros as they please.
        tiny = 1e-307 if exact.dtype.name in ("float64", "complex128") else 1.2e-38
        flushed = (abs(wide) < tiny) & (op.type != "Const")
        return tf.constant(np.where(flushed, np.copysign(0, shift.real), wide).astype(exact.dtype))


def _finite_size(tensor):
    size = abs(as_array(tensor))
    return tf.constant(np.where(np.isfinite(size), size, 0).astype(tensor.dtype.as_numpy_dtype))


def as_array(tensor):
    """A scalar of bfloat16 does not convert by itself."""
    return np.asarray(tensor.numpy())
