"""A compiled function reads its variables on entry and writes them on exit, so it gets copies."""

import functools
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from graphkiln.ir import attrs, protos
from graphkiln.ir.protos import Message


def variable_dtype(functions: Mapping[str, Message], name: str, position: int) -> int | None:
    """What the variable that is this argument of the function holds, if an op there tells."""
    function = functions[name]
    handles = {function.signature.input_arg[position].name}
    for node in function.node_def:
        for index in (i for i, each in enumerate(node.input) if each in handles):
            if node.op in ("Identity", "IdentityN"):
                handles.add(f"{node.name}:output:{index}")
            elif callees := called(functions, node):
                first = 1 if node.op.endswith(("If", "Case")) else 0
                for callee in callees:
                    if dtype := variable_dtype(functions, callee, index - first):
                        return dtype
            elif "Variable" in node.op or node.op.startswith("Resource"):
                for key in ("dtype", "T"):
                    if key in node.attr:
                        return int(node.attr[key].type)
    return None


def called(functions: Mapping[str, Message], node: Message) -> list[str]:
    """The functions that run when the node does."""
    values = (value for key, value in node.attr.items() if key != "shape_inference_graph")
    named = (each.name for value in values for each in attrs.functions_in(value))
    return [name for name in (node.op, *named) if name in functions]


@functools.cache
def copying_functions(dtype: int) -> tuple[list[Message], list[Message]]:
    """`borrow(variable) -> (copy, original)` and `give_back(variable, copy, original)`.

    Each comes first in a list of the functions that it needs.
    """

    def read(handle: Any) -> Any:
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.as_dtype(dtype))

    def has_value(handle: Any) -> Any:
        return tf.raw_ops.VarIsInitializedOp(resource=handle)

    def copy_if(condition: Any, source: Any, *targets: Any) -> None:
        def copy() -> None:
            value = read(source)
            for target in targets:
                tf.raw_ops.AssignVariableOp(resource=target, value=value)

        tf.cond(condition, copy, lambda: None)

    def borrow(variable: Any) -> list[Any]:
        fields = {
            "dtype": tf.as_dtype(dtype),
            "shape": None,
            "shared_name": context.anonymous_name(),
        }
        copies = [tf.raw_ops.VarHandleOp(**fields) for _ in range(2)]
        copy_if(has_value(variable), variable, *copies)
        return copies

    def give_back(variable: Any, copy: Any, original: Any) -> None:
        def differs() -> Any:
            texts = [tf.io.serialize_tensor(read(each)) for each in (copy, original)]
            return tf.not_equal(*texts)

        copy_if(tf.cond(has_value(original), differs, lambda: has_value(copy)), copy, variable)

    return _traced(borrow, 1), _traced(give_back, 3)


def _traced(function: Any, handles: int) -> list[Message]:
    specs = [tf.TensorSpec([], tf.resource)] * handles
    with tf.Graph().as_default():
        concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    found = [concrete.function_def, *concrete.graph.as_graph_def().library.function]
    return [protos.FunctionDef.FromString(each.SerializeToString()) for each in found]
