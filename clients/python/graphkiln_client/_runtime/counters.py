"""Counts the runs of clusters inside the graph, so that a step needs no Python for it.

Each count is a gradient accumulator's. Unlike a variable, one comes into being where it is first
used, so a graph that holds it also runs in another process.
"""

import uuid
from collections import Counter
from typing import Any

import tensorflow as tf

from graphkiln_client._runtime.devices import HOST
from graphkiln_client._runtime.function_defs import Writer


class RunCounts:
    def __init__(self) -> None:
        self._id = uuid.uuid4().hex
        self._ways: dict[str, None] = {}

    def count(self, function: Any, node: Any, way: str) -> None:
        """The node waits for its count, which TensorFlow could otherwise prune."""
        self._ways[way] = None
        writer = Writer(function, f"{node.name}/count", HOST)
        handle = writer.op(
            "ResourceConditionalAccumulator",
            dtype=tf.float32,
            shape=tf.TensorShape([]),
            shared_name=self._name(way).encode(),
        )
        inputs = [handle, writer.const(0, tf.int64), writer.const(0, tf.float32)]
        counted = writer.node("ResourceAccumulatorApplyGradient", inputs, dtype=tf.float32)
        node.input.append(f"^{counted.name}")
        function.signature.is_stateful = True

    def read(self) -> Counter[str]:
        return +Counter({way: self._read(way) for way in list(self._ways)})

    def _read(self, way: str) -> int:
        with tf.init_scope(), tf.device(HOST):
            handle = tf.raw_ops.ResourceConditionalAccumulator(
                dtype=tf.float32, shape=[], shared_name=self._name(way)
            )
            return int(tf.raw_ops.ResourceAccumulatorNumAccumulated(handle=handle))

    def _name(self, way: str) -> str:
        return f"graphkiln_{way}_{self._id}"
