"""Computes small constants with TensorFlow's own kernels."""

import functools

import tensorflow as tf
from tensorflow.python.eager import context, execute

from graphkiln.ir import attrs
from graphkiln.ir.values import Value
from graphkiln.ops.records import Evaluation
from graphkiln.ops.registry import OPS
from graphkiln.tf_bridge.definitions import op_registry
from graphkiln.tf_bridge.faults import raise_if_passing

EVALUATED = frozenset(name for name, each in OPS.items() if each.evaluation is not Evaluation.NEVER)
"""The only ops of a submitted graph that a rewrite ever runs: pure arithmetic on sizes."""


@functools.lru_cache(maxsize=4096)
def evaluate(
    op: str, given: tuple[tuple[str, bytes], ...], inputs: tuple[Value, ...], output_count: int
) -> tuple[Value, ...] | None:
    """Returns None if the kernel raises. The caller makes sure that the results are small."""
    if op not in EVALUATED:
        raise ValueError(f"{op} is not one of the ops that may be evaluated")
    defined = {attr.name for attr in op_registry()[op].attr}
    flat = [part for name, data in given if name in defined for part in (name, attrs.decode(data))]
    try:
        with context.eager_mode(), tf.device("/device:CPU:0"):
            tensors = [tf.constant(value.array) for value in inputs]
            outputs = execute.quick_execute(
                op.encode(), output_count, tensors, tuple(flat), context.context()
            )
    except tf.errors.OpError as error:
        raise_if_passing(error)
        return None
    return tuple(Value.of(output.numpy(), output.dtype.as_datatype_enum) for output in outputs)
