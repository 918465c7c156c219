"""TensorFlow's shape functions, asked about one op at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import ops

from graphkiln import dtypes
from graphkiln.ir import attrs
from graphkiln.ir.attrs import Attrs
from graphkiln.ir.values import Value
from graphkiln.specs import Shape
from graphkiln.tf_bridge.definitions import op_registry


class Operand(NamedTuple):
    """What a shape function may know of one input."""

    dtype: int
    shape: Shape
    value: Value | None = None
    sizes: tuple[int, ...] | None = None
    """The elements of a vector of sizes, with -1 where they are unknown."""
    is_variable: bool = False
    """If so, the input is a handle, and `dtype` and `shape` describe what it holds."""


class ShapeFunctions:
    """Builds each distinct question as an op in a scratch graph, which is never run."""

    def __init__(self) -> None:
        self._graph = tf.Graph()
        self._count = 0
        self._stand_ins: dict[Operand, Any] = {}
        self._answers: dict[object, tuple[Shape, ...] | str] = {}

    def infer(self, op: str, given: Attrs, inputs: tuple[Operand, ...]) -> tuple[Shape, ...] | str:
        """Returns the outputs' shapes, or TensorFlow's complaint."""
        public = tuple(item for item in given.items() if item[0][0] != "_")
        key = (op, public, inputs)
        if key not in self._answers:
            self._answers[key] = self._ask(op, dict(public), inputs)
        return self._answers[key]

    def _ask(self, op: str, given: Attrs, inputs: Sequence[Operand]) -> tuple[Shape, ...] | str:
        try:
            built = self._add(op, given, [self._stand_in(operand) for operand in inputs])
        except tf.errors.OpError as error:
            return str(error.message).partition(" for '{{node")[0].strip()
        shapes = (output.shape for output in ops.Operation._from_c_op(built, self._graph).outputs)
        return tuple(
            None if shape.rank is None else tuple(-1 if size is None else size for size in shape)
            for shape in shapes
        )

    def _stand_in(self, operand: Operand) -> Any:
        if operand not in self._stand_ins:
            dtype = attrs.encode("type", dtypes.base(operand.dtype))
            if operand.value is not None:
                built = self._add("Const", attrs.constant(operand.value), [])
            elif operand.sizes is not None:
                sized = self._stand_in(Operand(dtypes.BOOL, operand.sizes))
                built = self._add("Shape", {"out_type": dtype}, [sized])
            else:
                op = "VariableV2" if dtypes.is_ref(operand.dtype) else "Placeholder"
                described = {"dtype": dtype, "shape": attrs.encode("shape", operand.shape)}
                built = self._add("VarHandleOp" if operand.is_variable else op, described, [])
            output = c_api.TF_Output()
            output.oper, output.index = built, 0
            self._stand_ins[operand] = output
        return self._stand_ins[operand]

    def _add(self, op: str, given: Attrs, inputs: list[Any]) -> Any:
        self._count += 1
        with self._graph._c_graph.get() as graph:
            description = c_api.TF_NewOperation(graph, op, f"n{self._count}")
        start = 0
        for arg in op_registry()[op].input_arg:
            if arg.number_attr or arg.type_list_attr:
                listed = attrs.decode(given[arg.number_attr or arg.type_list_attr])
                count = listed if arg.number_attr else len(listed)
                c_api.TF_AddInputList(description, inputs[start : start + count])
                start += count
            else:
                c_api.TF_AddInput(description, inputs[start])
                start += 1
        for name, value in given.items():
            c_api.TF_SetAttrValueProto(description, name.encode(), value)
        return c_api.TF_FinishOperation(description)
