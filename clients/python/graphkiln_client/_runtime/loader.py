"""Has TensorFlow prepare an XlaLaunch's executable without running it. Workers use it too.

TensorFlow keeps what it has prepared by the function's name and its inputs' shapes. It takes the
executable from its persistent cache, and otherwise compiles.
"""

import math
import threading
from typing import Any

import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._runtime import function_defs, specs
from graphkiln_client._runtime.function_defs import Writer, attr
from graphkiln_client.v1 import kiln_pb2

_buffer_sizes: dict[tuple[str, Any], int] = {}
"""By device and dtype. TensorFlow never lets go of the variables that it prepared with."""
_growing = threading.Lock()
_LEFT_UNWRITTEN = (tf.float16, tf.float32, tf.float64, tf.int64)
"""What Empty has kernels for on every device. On a CPU, such a buffer takes no memory."""


def prepare(name: str, entry: kiln_pb2.Entry, device: str) -> None:
    """`name` is a registered function, and `entry` says what it takes."""
    with tf.device(device):
        writer, inputs = blank_inputs(entry, device)
        tensors = [specs.parse(e)[0] for e in entry.specs if not e.startswith(specs.VARIABLE)]
        node = writer.node(
            "_XlaCompile",
            inputs,
            Tconstants=tensors[: len(entry.constants)],
            Targs=tensors[len(entry.constants) :],
            Nresources=len(entry.specs) - len(tensors),
            must_compile=True,
            function=function_defs.func(name),
            _XlaHasReferenceVars=True,  # as XlaLaunch assumes
        )
        function_defs.make_effect(writer.function, node.name)
        _compat.run_once(writer.function)


def call_on_blanks(function: Any, entry: kiln_pb2.Entry, device: str, **attrs: Any) -> None:
    """`function` is the definition of a registered one."""
    with tf.device(device):
        writer, inputs = blank_inputs(entry, device)
        node = writer.node("NoOp", inputs)
        function_defs.become_call(node, function, **attrs)
        function_defs.make_effect(writer.function, node.name)
        _compat.run_once(writer.function)


def blank_inputs(entry: kiln_pb2.Entry, device: str) -> tuple[Writer, list[str]]:
    """Begins a function. Returns its writer and the inputs for its last node.

    The variables of one dtype are views of one buffer, which is never read.
    """
    sizes: dict[Any, int] = {}
    for dtype, shape in (specs.parse(e) for e in entry.specs if e.startswith(specs.VARIABLE)):
        sizes[dtype] = max(sizes.get(dtype, 0), math.prod(shape))
    writer = Writer(function_defs.declared([], [])[0])
    buffers = {dtype: _buffer(writer, device, dtype, size) for dtype, size in sizes.items()}
    views: dict[str, str] = {}
    inputs, assignments = [], []
    for position, text in enumerate(entry.specs):
        dtype, shape = specs.parse(text)
        if not text.startswith(specs.VARIABLE):
            content = entry.constants[position].content if position < len(entry.constants) else b""
            tensor = {
                "dtype": dtype.as_datatype_enum,
                "tensor_shape": tf.TensorShape(shape).as_proto(),
                "tensor_content": content,
            }
            inputs.append(writer.op("Const", dtype=dtype, value=attr(tensor=tensor)))
            continue
        if text not in views:
            views[text] = _view(writer, buffers[dtype], dtype, shape)
        anonymous = _compat.ANONYMOUS.encode()
        handle = writer.op(
            "VarHandleOp", dtype=dtype, shape=tf.TensorShape(shape), shared_name=anonymous
        )
        inputs.append(handle)
        assignment = writer.node("AssignVariableOp", [handle, views[text]], dtype=dtype)
        assignments.append(f"^{assignment.name}")
    return writer, inputs + assignments


def _view(writer: Writer, buffer: str, dtype: Any, shape: tuple[int, ...]) -> str:
    bounds = [writer.const([each], tf.int64) for each in (0, math.prod(shape))]
    flat = writer.op("Slice", [buffer, *bounds], T=dtype, Index=tf.int64)
    return writer.op(
        "Reshape", [flat, writer.const(list(shape), tf.int64)], T=dtype, Tshape=tf.int64
    )


def _buffer(writer: Writer, device: str, dtype: Any, size: int) -> str:
    """It lives in a named variable.

    An eager tensor would take a number from the counter by which TensorFlow names what it traces,
    and the job's graph would then differ from that of the job which filled the cache.
    """

    def handle(writer: Writer) -> str:
        name = f"graphkiln_blank_{dtype.name}".encode()
        return writer.op("VarHandleOp", dtype=dtype, shape=tf.TensorShape(None), shared_name=name)

    with _growing:
        if _buffer_sizes.get((device, dtype), -1) < size:
            maker = Writer(function_defs.declared([], [])[0])
            if dtype in _LEFT_UNWRITTEN and size <= tf.int32.max:
                value = maker.op("Empty", [maker.const([size], tf.int32)], dtype=dtype)
            else:
                shape, zero = (
                    maker.const([size], tf.int64),
                    maker.const(dtype.as_numpy_dtype(0), dtype),
                )
                value = maker.op("Fill", [shape, zero], T=dtype, index_type=tf.int64)
            node = maker.node("AssignVariableOp", [handle(maker), value], dtype=dtype)
            function_defs.make_effect(maker.function, node.name)
            _compat.run_once(maker.function)
            _buffer_sizes[device, dtype] = size
    return writer.op("ReadVariableOp", [handle(writer)], dtype=dtype)
