"""Reads and edits FunctionDefs."""

from collections.abc import Container
from typing import Any

import tensorflow as tf


def called_from(function: Any, functions: dict[str, Any]) -> list[str]:
    """The functions that one needs, each after those that it needs itself."""
    found: dict[str, None] = {}
    for node in function.node_def:
        named = [each.name for attr in node.attr.values() for each in (attr.func, *attr.list.func)]
        for name in (node.op, *named):
            if name in functions and name not in found:
                found.update(dict.fromkeys([*called_from(functions[name], functions), name]))
    return list(found)


def rename_callees(function: Any, renamed: dict[str, str]) -> bool:
    changed = False
    for node in function.node_def if renamed else ():
        changed |= node.op in renamed
        node.op = renamed.get(node.op, node.op)
        for attr in node.attr.values():
            for callee in (attr.func, *attr.list.func):
                if callee.name in renamed:
                    callee.name, changed = renamed[callee.name], True
    return changed


def rename_results(function: Any, names: Container[str]) -> None:
    """For launches that become other ops, all of which call their results `output`."""

    def reference(text: str) -> str:
        node, _, port = text.partition(":results:")
        return f"{node}:output:{port}" if port and node in names else text

    for node in function.node_def:
        node.input[:] = map(reference, node.input)
    for key in list(function.ret):
        function.ret[key] = reference(function.ret[key])


def make_effect(function: Any, node: str) -> None:
    if node not in function.control_ret.values():
        function.control_ret[f"{node}/done"] = node
        function.signature.control_output.append(f"{node}/done")


def set_attrs(node: Any, **attrs: Any) -> None:
    for key, value in attrs.items():
        attr = node.attr[key]
        if isinstance(value, list):
            attr.list.SetInParent()
            attr.list.type.extend(each.as_datatype_enum for each in value)
        elif isinstance(value, tf.DType):
            attr.type = value.as_datatype_enum
        else:
            setattr(attr, {bool: "b", int: "i", bytes: "s"}[type(value)], value)
