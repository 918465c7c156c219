"""TensorFlow's shape functions, asked about one op at a time."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import ops

from graphkiln import dtypes
from graphkiln.ir import attrs, limits
from graphkiln.ir.attrs import Attrs
from graphkiln.ir.op_defs import resolve
from graphkiln.ir.values import Value
from graphkiln.specs import MAX_RANK, Shape
from graphkiln.tf_bridge.definitions import op_registry

_TRIAL_LENGTH = 4096
# Their shape functions crash on malformed inputs.
_UNSAFE_FAMILIES = ("BoostedTrees", "SplitDedupData", "XlaSparse", "_Quantized", "_FusedQuantized")
_SECOND_INPUT_RANKS = {"QueueDequeueManyV2": 0, "QueueDequeueUpToV2": 0, "SplitV": 1}


class Operand(NamedTuple):
    """What a shape function may know of one input."""

    dtype: int
    shape: Shape
    value: Value | None = None
    sizes: tuple[int, ...] | None = None
    """The elements of a vector of sizes, with -1 where they are unknown."""
    is_variable: bool = False
    """If so, the input is a handle, and `dtype` and `shape` describe what it holds."""


def _fatal_input(op: str, given: Attrs, inputs: Sequence[Operand]) -> str:
    """What TensorFlow or XLA would abort on rather than report."""
    rank = _SECOND_INPUT_RANKS.get(op)
    if rank is not None and (shape := inputs[1].shape) is not None and len(shape) != rank:
        return f"Its second input has rank {len(shape)}, not {rank}."
    if "RFFT" in op and (lengths := inputs[1].value) and (lengths.array < 0).any():
        return "Its fft_length is negative."
    if "Gather" in op and "batch_dims" in given and (indices := inputs[1].shape) is not None:
        batch_dims = attrs.decode(given["batch_dims"])
        if abs(batch_dims) > len(indices):
            return f"Its batch_dims is {batch_dims}, but its indices have rank {len(indices)}."
    return ""


def _shortened(operand: Operand) -> Operand:
    if operand.dtype not in (dtypes.INT32, dtypes.INT64) or not operand.shape:
        return operand
    length, *rest = operand.shape
    return operand._replace(shape=(_TRIAL_LENGTH, *rest)) if length > _TRIAL_LENGTH else operand


@functools.cache
def _defined_attrs(op: str) -> frozenset[str]:
    return frozenset(attr.name for attr in op_registry()[op].attr)


class ShapeFunctions:
    """Builds each distinct question as an op in a scratch graph, which is never run."""

    def __init__(self) -> None:
        self._answers: dict[object, tuple[Shape, ...] | str] = {}
        self._start_graph()

    def _start_graph(self) -> None:
        self._graph = tf.Graph()
        self._count = 0
        self._stand_ins: dict[Operand, Any] = {}

    def infer(self, op: str, given: Attrs, inputs: tuple[Operand, ...]) -> tuple[Shape, ...] | str:
        """Returns the outputs' shapes, or TensorFlow's complaint."""
        public = tuple(item for item in given.items() if item[0] in _defined_attrs(op))
        key = (op, public, inputs)
        if key not in self._answers:
            self._answers[key] = self._answer(op, dict(public), inputs)
        return self._answers[key]

    def _answer(self, op: str, given: Attrs, inputs: Sequence[Operand]) -> tuple[Shape, ...] | str:
        if op.startswith(_UNSAFE_FAMILIES):
            return (None,) * len(resolve(op_registry()[op], given).dtypes)
        if complaint := _fatal_input(op, given, inputs):
            return complaint
        # A vector of sizes gives a dimension for each element, so a short one is tried first.
        shortened = [_shortened(each) for each in inputs]
        trial = self._ask(op, given, shortened) if shortened != list(inputs) else ()
        if not isinstance(trial, str) and any(len(e or ()) > MAX_RANK for e in trial):
            return f"Its result has more than {MAX_RANK} dimensions."
        found = self._ask(op, given, inputs)
        excess = "" if isinstance(found, str) else max(map(limits.oversize, found), default="")
        return f"Its result {excess}." if excess else found

    def _ask(self, op: str, given: Attrs, inputs: Sequence[Operand]) -> tuple[Shape, ...] | str:
        try:
            built = self._add(op, given, [self._stand_in(operand) for operand in inputs])
        except tf.errors.OpError as error:
            return str(error.message).partition(" for '{{node")[0].strip()
        except (IndexError, ValueError, RuntimeError, MemoryError):
            # A C++ exception leaves the graph locked, so that even freeing it would hang.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._graph))
            self._start_graph()
            return "Its attributes do not fit each other."
        try:
            shapes = [each.shape for each in ops.Operation._from_c_op(built, self._graph).outputs]
        except ValueError:
            return "Its result has a negative size."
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
