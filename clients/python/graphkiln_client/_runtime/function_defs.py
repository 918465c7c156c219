"""Reads and edits FunctionDefs."""

import functools
import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphkiln_client import _compat

Functions = dict[str, Any]
"""By name."""


def read_library(library: Any) -> Functions:
    """Drops the attributes that the service's TensorFlow filled in, and that this one lacks."""
    known: dict[str, set[str] | None] = {}
    for node in (node for function in library.function for node in function.node_def):
        if node.op not in known:
            definition = _compat.op_definition(node.op)
            known[node.op] = definition and {attr.name for attr in definition.attr}
        if (names := known[node.op]) is not None:
            for name in [each for each in node.attr if each[0] != "_" and each not in names]:
                del node.attr[name]
    return {function.signature.name: function for function in library.function}


def called_from(function: Any, functions: Functions) -> list[str]:
    """The functions that one needs, each after those that it needs itself."""
    found: dict[str, None] = {}
    for node in function.node_def:
        for name in called_by(node):
            if name in functions and name not in found:
                found.update(dict.fromkeys([*called_from(functions[name], functions), name]))
    return list(found)


def called_by(node: Any) -> list[str]:
    """Among them is its op, which may be a function's name."""
    return [node.op, *(each.name for each in _callees(node))]


def rename_edited(functions: Functions, main: str, edited: Container[str]) -> None:
    """All functions of a process share one namespace, in which a name stands for its contents."""
    renamed: dict[str, str] = {}
    for name in (*called_from(functions[main], functions), main):
        function = functions[name]
        if (rename_callees(function, renamed) or name in edited) and name != main:
            renamed[name] = add(functions, function, name)


def rename_callees(function: Any, renamed: Mapping[str, str]) -> bool:
    """Says whether it had any of them."""
    changed = False
    for node in function.node_def if renamed else ():
        if node.op in renamed:
            node.op, changed = renamed[node.op], True
        for callee in _callees(node):
            if callee.name in renamed:
                callee.name, changed = renamed[callee.name], True
    return changed


def add(functions: Functions, function: Any, prefix: str) -> str:
    """Names the function after its contents."""
    function.signature.name = ""
    digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
    name = function.signature.name = f"{prefix}_{digest[:16]}"
    functions[name] = function
    return name


def copy_of(function: Any, **attrs: Any) -> Any:
    copy = _compat.FunctionDef()
    copy.CopyFrom(function)
    set_attrs(copy, **attrs)
    return copy


def dtypes(args: Iterable[Any]) -> list[Any]:
    return [tf.as_dtype(each.type) for each in args]


def declared(inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, list[str]]:
    """An empty function of these dtypes, and the names of its arguments."""
    function = _compat.FunctionDef()
    function.signature.is_stateful = True
    for index, dtype in enumerate(inputs):
        function.signature.input_arg.add(name=f"arg{index}", type=dtype.as_datatype_enum)
    for index, dtype in enumerate(outputs):
        function.signature.output_arg.add(name=f"result{index}", type=dtype.as_datatype_enum)
    return function, [each.name for each in function.signature.input_arg]


class Writer:
    """Adds nodes to a function, under one scope and on one device."""

    def __init__(self, function: Any, scope: str = "kiln", device: str = "") -> None:
        self.function = function
        self._scope = scope
        self._device = device

    def node(self, op: str, inputs: Sequence[str] = (), /, **attrs: Any) -> Any:
        nodes = self.function.node_def
        node = nodes.add(
            name=f"{self._scope}/{op.lstrip('_')}_{len(nodes)}",
            op=op,
            input=inputs,
            device=self._device,
        )
        set_attrs(node, **attrs)
        return node

    def op(self, op: str, inputs: Sequence[str] = (), /, **attrs: Any) -> str:
        """Returns the node's first output."""
        return output(self.node(op, inputs, **attrs))

    def const(self, value: Any, dtype: Any) -> str:
        return self.op("Const", dtype=dtype, value=attr(tensor=tf.make_tensor_proto(value, dtype)))

    def returns(self, outputs: Iterable[str]) -> None:
        names = (each.name for each in self.function.signature.output_arg)
        self.function.ret.update(zip(names, outputs, strict=False))


def output(node: Any, index: int = 0) -> str:
    return f"{node.name}:{_compat.op_definition(node.op).output_arg[0].name}:{index}"


def become_call(node: Any, callee: Any, **attrs: Any) -> None:
    node.op = "StatefulPartitionedCall"
    node.ClearField("attr")
    inputs, outputs = dtypes(callee.signature.input_arg), dtypes(callee.signature.output_arg)
    set_attrs(node, f=func(callee.signature.name), Tin=inputs, Tout=outputs, **attrs)


def rename_results(function: Any, names: Container[str]) -> None:
    """For launches that become other ops, all of which call their results `output`."""

    def reference(text: str) -> str:
        node, _, port = text.partition(":results:")
        return f"{node}:output:{port}" if port and node in names else text

    for node in function.node_def if names else ():
        node.input[:] = map(reference, node.input)
    for key in list(function.ret):
        function.ret[key] = reference(function.ret[key])


def make_effect(function: Any, node: str) -> None:
    function.signature.is_stateful = True
    if node not in function.control_ret.values():
        function.control_ret[f"{node}/done"] = node
        function.signature.control_output.append(f"{node}/done")


def attr(**field: Any) -> Any:
    return tf.compat.v1.AttrValue(**field)


def func(name: str) -> Any:
    return attr(func={"name": name})


def set_attrs(node: Any, /, **attrs: Any) -> None:
    """A list is one of dtypes. Any other kind than those below is given as an AttrValue."""
    for key, value in attrs.items():
        held = node.attr[key]
        if isinstance(value, list):
            held.list.SetInParent()
            held.list.type[:] = [each.as_datatype_enum for each in value]
        elif isinstance(value, tf.DType):
            held.type = value.as_datatype_enum
        elif isinstance(value, tf.TensorShape):
            held.shape.CopyFrom(value.as_proto())
        elif isinstance(value, bool | int | bytes):
            setattr(held, {bool: "b", int: "i", bytes: "s"}[type(value)], value)
        else:
            held.CopyFrom(value)


def _callees(node: Any) -> list[Any]:
    # A map's own order differs from process to process.
    values = [node.attr[key] for key in sorted(node.attr)] if _may_call(node.op) else []
    return [each for value in values for each in (value.func, *value.list.func) if each.name]


@functools.lru_cache(maxsize=4096)
def _may_call(op: str) -> bool:
    definition = _compat.op_definition(op)
    return definition is None or any("func" in each.type for each in definition.attr)
