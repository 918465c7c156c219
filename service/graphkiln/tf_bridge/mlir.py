"""Writes a function in MLIR's TensorFlow dialect."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_mlir

from graphkiln.errors import InvalidInput
from graphkiln.specs import Spec
from graphkiln.tf_bridge.faults import raise_if_passing
from graphkiln.tf_bridge.lowering import registered

_PIPELINE = "tf-standard-pipeline"
_LONGEST_DIAGNOSTIC = 1000


def to_tf_dialect(library: bytes, specs: Sequence[Spec]) -> str:
    """Converts the library's last function, folding constants with TensorFlow's own kernels."""
    with registered(library, lambda function: _make_main(function, specs)) as main:
        try:
            text: str = pywrap_mlir.import_function(
                SimpleNamespace(function_def=main), _PIPELINE, show_debug_info=False
            )
        except tf.errors.OpError as error:
            raise_if_passing(error)
            raise InvalidInput(
                f"TensorFlow cannot write the function as MLIR: {str(error)[:_LONGEST_DIAGNOSTIC]}"
            ) from None
    return text


def _make_main(function: Any, specs: Sequence[Spec]) -> None:
    function.signature.name = "main"
    for position, spec in enumerate(specs):
        attrs, shape = function.arg_attr[position].attr, tf.TensorShape(spec.shape).as_proto()
        if spec.is_variable:
            attrs["_handle_dtypes"].list.type.append(spec.dtype)
            attrs["_handle_shapes"].list.shape.append(shape)
            attrs["_output_shapes"].list.shape.add()
        else:
            attrs["_output_shapes"].list.shape.append(shape)


def to_bytecode(text: str) -> bytes:
    # TensorFlow writes bytecode to a file or not at all.
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "module.mlirbc")
        pywrap_mlir.experimental_write_bytecode(str(path), text)
        return path.read_bytes()
