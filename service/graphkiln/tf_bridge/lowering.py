"""Lowers a function to StableHLO with TensorFlow's XLA kernels."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.python.eager import context

from graphkiln.errors import InvalidInput
from graphkiln.ir import protos
from graphkiln.ir.protos import Message
from graphkiln.specs import Spec
from graphkiln.tf_bridge.allow_list import objections
from graphkiln.tf_bridge.faults import raise_if_passing

_DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"
_BLAMED = re.compile(r"\{\{node kiln(\d+)\}\}")
_TENSORFLOW_MARKUP = re.compile(r"\{\{[^}]*\}\}|\[\[.*|Stack trace.*", re.DOTALL)
_LONGEST_CAUSE = 300


class LoweringError(InvalidInput):
    """XLA refused the function. The message is TensorFlow's."""

    @classmethod
    def at(cls, node: str, cause: str) -> Self:
        """The service's own refusal, which names a node in the way that TensorFlow's do."""
        blame = f" {{{{node {node[:_LONGEST_CAUSE]}}}}}" if node else ""
        return cls(f"The function cannot be lowered: {cause}.{blame}")

    @property
    def reason(self) -> str:
        cause = " ".join(_TENSORFLOW_MARKUP.sub("", str(self)).split())
        return f"XLA refused it: {cause[:_LONGEST_CAUSE]}"

    def blamed(self, nodes: int) -> int | None:
        """The position that it names among the `nodes` of a canonical function."""
        # An error inside a branch or a loop names the outermost node last.
        positions = [int(each) for each in _BLAMED.findall(str(self)) if int(each) < nodes]
        return positions[-1] if positions else None


def to_stablehlo(library: bytes, specs: Sequence[Spec]) -> str:
    """Lowers the library's last function. Its arguments have static specs, variables last.

    No argument is given as a tensor, because TensorFlow would bake in the value of any that a
    kernel would like to be constant.
    """
    try:
        with registered(library) as main:
            text: bytes = context.context().get_compiler_ir(
                device_name=_DEVICE,
                platform_name=None,
                function_name=main.signature.name,
                flat_args=[_tensor_spec(spec) for spec in specs if not spec.is_variable],
                captured_inputs=[_variable(spec) for spec in specs if spec.is_variable],
                stage="stablehlo",
            )
    except (ValueError, tf.errors.OpError) as error:
        raise_if_passing(error)
        raise LoweringError(str(error)) from None
    return text.decode()


@contextlib.contextmanager
def registered(library: bytes, adapt: Callable[[Any], None] = lambda main: None) -> Iterator[Any]:
    """The one way for a function to reach TensorFlow. Lends the library, and yields its last."""
    check_admitted(protos.FunctionDefLibrary.FromString(library))
    functions = function_pb2.FunctionDefLibrary.FromString(library).function
    adapt(functions[-1])
    with context.eager_mode(), contextlib.ExitStack() as added:
        eager = context.context()
        for function in functions:
            if not eager.has_function(function.signature.name):
                eager.add_function_def(function)
                added.callback(eager.remove_function, function.signature.name)
        yield functions[-1]


def check_admitted(library: Message) -> None:
    for node, cause in objections(library):
        raise LoweringError.at(node, cause)


def _tensor_spec(spec: Spec) -> Any:
    return tf.TensorSpec(spec.shape, tf.as_dtype(spec.dtype))


def _variable(spec: Spec) -> Any:
    """A handle to memory that is never touched, so that a large variable costs nothing."""
    dtype = tf.as_dtype(spec.dtype)
    if max(spec.shape or (0,)) > tf.int32.max:
        raise ValueError(f"The variable {spec} has a dimension beyond 32 bits.")
    with tf.device(_DEVICE):
        handle = tf.raw_ops.VarHandleOp(
            dtype=dtype, shape=spec.shape, shared_name=context.anonymous_name()
        )
        try:
            value = tf.raw_ops.Empty(shape=tf.constant(spec.shape, tf.int32), dtype=dtype)
        except tf.errors.NotFoundError:  # Empty lacks kernels for a few dtypes
            value = tf.zeros(spec.shape, dtype)
        tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    return handle
