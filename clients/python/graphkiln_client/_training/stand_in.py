"""Runs a cluster on TensorFlow, from inside its callback, when there is no executable for it."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import atomic_function

from graphkiln_client._training import callbacks
from graphkiln_client._training.layout import Layout


class StandIn:
    """The callback has only the variables' values, so this makes variables of its own."""

    def __init__(self, layout: Layout, functions: dict[str, Any]) -> None:
        self._layout = layout
        self._functions = functions
        self._concrete = functools.cache(self._trace)

    def run(self, args: Sequence[Any], launch: bool) -> list[Any]:
        # The caller occupies a thread of the pool that the default executor would wait for.
        with context.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            try:
                return list(self._concrete(launch)(*args))
            except tf.errors.InvalidArgumentError as error:
                # This is the one that reaches the step's caller as an InvalidArgumentError.
                raise ValueError(error.message) from None

    def _trace(self, launch: bool) -> Any:
        specs = [tf.TensorSpec(None, dtype) for dtype in self._layout.input_dtypes]
        body = functools.partial(self._body, launch)
        return tf.function(body, autograph=False).get_concrete_function(*specs)

    def _body(self, launch: bool, *args: Any) -> list[Any]:
        layout = self._layout
        inputs = [
            *args[: layout.tensors],
            *[None] * (len(layout.cluster.arguments) - layout.tensors),
        ]
        stacks = list(zip(layout.stacks, layout.stack_dtypes, args[layout.tensors :], strict=True))
        for stack, dtype, value in stacks:
            parts = tf.unstack(value, len(stack.arguments)) if len(stack.arguments) > 1 else [value]
            for position, part in zip(stack.arguments, parts, strict=True):
                inputs[position] = part if stack.donated else _variable(part, dtype)
        outputs = self._call(inputs, launch)
        for stack, dtype, _ in stacks:
            if stack.updated and not stack.donated:
                read = functools.partial(tf.raw_ops.ReadVariableOp, dtype=dtype)
                parts = [read(resource=inputs[position]) for position in stack.arguments]
                outputs.append(tf.stack(parts) if len(parts) > 1 else parts[0])
        return outputs

    def _call(self, inputs: list[Any], launch: bool) -> list[Any]:
        layout, eager = self._layout, context.context()
        name = layout.cluster.function
        for each in (*callbacks.called_from(self._functions[name], self._functions), name):
            if not eager.has_function(each):
                eager.add_function_def(self._functions[each])
            held = atomic_function.AtomicFunction(each, eager, None)
            tf.compat.v1.get_default_graph()._add_function(held)
        if not launch:
            types = [each.as_datatype_enum for each in layout.result_dtypes]
            return list(atomic_function.partitioned_call_op(name, inputs, True, types).outputs)
        node = tf.compat.v1.NodeDef()
        callbacks.set_attrs(
            node,
            Tconstants=layout.input_dtypes[: layout.constants],
            Targs=layout.input_dtypes[layout.constants : layout.tensors],
            Nresources=len(inputs) - layout.tensors,
            Tresults=layout.result_dtypes,
        )
        node.attr["function"].func.name = name
        graph = tf.compat.v1.get_default_graph()
        return list(graph.create_op("XlaLaunch", inputs, attrs=dict(node.attr)).outputs)


def _variable(value: Any, dtype: Any) -> Any:
    handle = tf.raw_ops.VarHandleOp(dtype=dtype, shape=None, shared_name=context.anonymous_name())
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    return handle
