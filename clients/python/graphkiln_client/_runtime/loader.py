"""Has TensorFlow prepare an XlaLaunch's executable without running it. Workers use it too.

TensorFlow keeps what it has prepared by the function's name and its inputs' shapes. It takes the
executable from its persistent cache, and otherwise compiles.
"""

import math
from typing import Any

import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._runtime import function_defs, specs
from graphkiln_client._runtime.function_defs import Writer, attr
from graphkiln_client.v1 import kiln_pb2

_buffers: dict[tuple[str, Any], Any] = {}
"""By device and dtype. TensorFlow never lets go of the variables that it prepared with."""


def prepare(name: str, entry: kiln_pb2.Entry, device: str) -> None:
    """`name` is a registered function, and `entry` says what it takes."""
    with tf.device(device):
        writer, inputs, buffers = blank_inputs(entry, device)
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
        _compat.run_once(writer.function, buffers)


def blank_inputs(entry: kiln_pb2.Entry, device: str) -> tuple[Writer, list[str], list[Any]]:
    """Begins a function. Returns the inputs for its last node, and the arguments to call it on.

    The variables of one dtype are views of one buffer, which is never read.
    """
    sizes: dict[Any, int] = {}
    for dtype, shape in (specs.parse(e) for e in entry.specs if e.startswith(specs.VARIABLE)):
        sizes[dtype] = max(sizes.get(dtype, 0), math.prod(shape))
    function, names = function_defs.declared(list(sizes), [])
    writer, buffers = Writer(function), dict(zip(sizes, names, strict=True))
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
    return writer, inputs + assignments, [_buffer(device, *each) for each in sizes.items()]


def _view(writer: Writer, buffer: str, dtype: Any, shape: tuple[int, ...]) -> str:
    bounds = [writer.const([each], tf.int64) for each in (0, math.prod(shape))]
    flat = writer.op("Slice", [buffer, *bounds], T=dtype, Index=tf.int64)
    return writer.op(
        "Reshape", [flat, writer.const(list(shape), tf.int64)], T=dtype, Tshape=tf.int64
    )


def _buffer(device: str, dtype: Any, size: int) -> Any:
    known = _buffers.get((device, dtype))
    if known is None or known.shape[0] < size:
        try:
            known = tf.raw_ops.Empty(shape=[size], dtype=dtype)
        except (tf.errors.OpError, ValueError):  # It lacks some dtypes, and sizes past 32 bits.
            known = tf.zeros([size], dtype)
        _buffers[device, dtype] = known
    return known
