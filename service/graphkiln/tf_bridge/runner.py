"""Runs a cluster's function on NumPy arrays: on TensorFlow's own kernels, or as an entry.

It takes and returns what the cluster's binding says, as a jaxlib executable does.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from graphkiln.tf_bridge import entries
from graphkiln_client import _compat
from graphkiln_client._runtime import function_defs, specs
from graphkiln_client._runtime.function_defs import Writer
from graphkiln_client._shared.model_executables import file_name
from graphkiln_client.v1 import kiln_pb2, report_pb2


class KernelError(Exception):
    """Its message is the class of TensorFlow's error."""


class Runner:
    def __init__(self, folder: Path) -> None:
        """It sets TensorFlow up as the folder's order says, so a process makes only one."""
        self._order, self._device = entries.begin(folder)
        self._cache = folder / "cache"
        self._binding = report_pb2.Binding.FromString((folder / "binding").read_bytes())
        self._registered: list[_compat.Registered] = []
        self._function = self._register(self._order.library)

    def on_kernels(self, given: Sequence[Any]) -> list[Any]:
        try:
            return self._run(self._function, given)
        except tf.errors.OpError as error:
            raise KernelError(type(error).__name__) from None

    def launching(self, serialized: bytes) -> Callable[[Sequence[Any]], list[Any]]:
        """Loads an Entry as a job does, so that what is tested is what is served."""
        entry = kiln_pb2.Entry.FromString(serialized)
        self._cache.mkdir(exist_ok=True)
        path = self._cache / file_name(entry.cached)
        path.write_bytes(entry.cached.SerializeToString())
        signature = self._register(entry.library).signature
        taken, results = map(function_defs.dtypes, (signature.input_arg, signature.output_arg))
        tensors = [each for each in taken if each != tf.resource]
        function, args = function_defs.declared(taken, results)
        writer = Writer(function, device=self._device)
        node = writer.node(
            "XlaLaunch",
            args,
            Tconstants=tensors[: len(entry.constants)],
            Targs=tensors[len(entry.constants) :],
            Nresources=len(taken) - len(tensors),
            Tresults=results,
            function=function_defs.func(signature.name),
        )
        writer.returns(function_defs.output(node, index) for index in range(len(results)))
        function_defs.make_effect(function, node.name)
        return lambda given: self._run(function, given)

    def _register(self, library: bytes) -> Any:
        """Returns its last function."""
        functions = function_defs.read_library(_compat.FunctionDefLibrary.FromString(library))
        self._registered += map(_compat.Registered, functions.values())
        return functions[next(reversed(functions))]

    def _run(self, function: Any, given: Sequence[Any]) -> list[Any]:
        with tf.device(self._device):
            inputs = [_constant(each) for each in self._order.constants]
            for slot, values in zip(self._binding.parameters, given, strict=True):
                # A copy, since an update in place would otherwise reach the caller's array.
                tensor = tf.constant(np.array(values))
                inputs.append(_variable(tensor) if slot.kind == "variable" else tensor)
            results = _compat.run_once(function_defs.copy_of(function), inputs)
            outputs = [
                tf.raw_ops.ReadVariableOp(resource=inputs[e.index], dtype=specs.parse(e.spec)[0])
                if e.kind == "variable"
                else results[e.index]
                for e in self._binding.outputs
            ]
            return [np.asarray(each.numpy()) for each in outputs]


def _constant(value: report_pb2.ConstantValue) -> Any:
    dtype, shape = specs.parse(value.spec)
    return tf.constant(np.frombuffer(value.content, dtype.as_numpy_dtype).reshape(shape))


def _variable(value: Any) -> Any:
    handle = tf.raw_ops.VarHandleOp(
        dtype=value.dtype, shape=value.shape, shared_name=_compat.ANONYMOUS
    )
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    return handle
