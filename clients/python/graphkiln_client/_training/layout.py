"""Which tensors go into a cluster's callback, and which come out."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from graphkiln_client._donation import SMALLEST_DONATED_BYTES
from graphkiln_client._training import request
from graphkiln_client._training.devices import Device
from graphkiln_client.v1 import report_pb2

Key = tuple[tuple[request.Shape, ...], tuple[bytes, ...]]
"""The shapes of a cluster's tensors, and the values of its constants."""


def _shape(spec: str) -> request.Shape:
    _, bracket, sizes = spec.rstrip("]").partition("[")
    if not bracket:
        return None
    return tuple(None if size == "?" else int(size) for size in sizes.split(",") if size)


class Layout:
    def __init__(self, cluster: report_pb2.Cluster, signature: Any, device: Device) -> None:
        self.cluster = cluster
        self.device = device
        kinds = [argument.kind for argument in cluster.arguments]
        self.constants = kinds.count("constant")
        self.tensors = len(kinds) - kinds.count("resource")
        self.stacks = list(cluster.stacks)
        if device.is_placed:  # a callback on a GPU cannot take a variable's handle
            self.stacks = [
                report_pb2.Stack(arguments=each.arguments, updated=each.updated)
                for each in self.stacks
            ]
        self.stack_dtypes = [self._dtype(stack.arguments[0]) for stack in self.stacks]
        self.stack_shapes = [self._stack_shape(stack) for stack in self.stacks]
        self.result_dtypes = [tf.as_dtype(arg.type) for arg in signature.output_arg]
        self.input_dtypes = [tf.as_dtype(arg.type) for arg in signature.input_arg[: self.tensors]]
        self.output_dtypes = list(self.result_dtypes)
        self.donated: dict[int, tuple[Any, int]] = {}
        """For the position of a handle, its variable's dtype and the executable's output for it."""
        output = len(self.result_dtypes)
        for stack, dtype in zip(self.stacks, self.stack_dtypes, strict=True):
            if stack.donated:
                self.donated[len(self.input_dtypes)] = dtype, output
            elif stack.updated:
                self.output_dtypes.append(dtype)
            self.input_dtypes.append(tf.resource if stack.donated else dtype)
            output += stack.updated
        passed = self.input_dtypes[self.constants :]
        self.signed = {i for i, dtype in enumerate(passed) if dtype == tf.int32}
        """The executable's int32 arguments."""
        stacks = enumerate(cluster.stacks, self.tensors - self.constants)
        self.overwritten = {i for i, stack in stacks if stack.donated}
        """The arguments that the executable may write over."""

    @property
    def needs_lock(self) -> bool:
        """Whether another step could lose its updates, or empty a variable that it reads."""
        return any(
            stack.updated or self._bytes(stack.arguments[0]) >= SMALLEST_DONATED_BYTES
            for stack in self.stacks
        )

    def key(self, tensors: Sequence[Any], shapes: Sequence[request.Shape] = ()) -> Key:
        """Equal for the inputs that one executable takes."""
        values = tuple(each.numpy().tobytes() for each in tensors[: self.constants])
        return tuple(shapes or [each._shape_tuple() for each in tensors]), values

    def bound_key(self) -> Key:
        """The key of the inputs that the cluster came lowered for."""
        shapes = tuple(_shape(each.spec) for each in self.cluster.arguments[: self.tensors])
        return shapes, tuple(each.content for each in self.cluster.binding.constants)

    def _stack_shape(self, stack: report_pb2.Stack) -> request.Shape:
        shape, count = _shape(self.cluster.arguments[stack.arguments[0]].spec), len(stack.arguments)
        return () if stack.donated else (count, *(shape or ())) if count > 1 else shape

    def _dtype(self, position: int) -> Any:
        spec = self.cluster.arguments[position].spec
        return tf.as_dtype(spec.removeprefix("resource:").partition("[")[0])

    def _bytes(self, position: int) -> int:
        shape = _shape(self.cluster.arguments[position].spec) or ()
        return int(math.prod(size or 0 for size in shape) * self._dtype(position).size)
