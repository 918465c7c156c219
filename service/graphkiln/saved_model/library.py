"""Adds, edits and removes the functions of a model's library."""

from collections.abc import Container

from graphkiln.ir import attrs
from graphkiln.ir.op_defs import OpRegistry
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.calls import by_name


def add_missing(library: Message, source: Message) -> None:
    """A rewrite names what it adds after the content, so equal names are equal functions."""
    known = by_name(library)
    for function in source.function:
        if function.signature.name not in known:
            library.function.append(function)


def add_suffix(graph: Message, suffix: str, spared: str) -> None:
    """To the name of each function but one."""
    functions = by_name(graph.library)
    names = functions.keys() - {spared}
    for node in (*graph.node, *(node for each in functions.values() for node in each.node_def)):
        node.op += suffix * (node.op in names)
        for reference in (e for value in node.attr.values() for e in attrs.functions_in(value)):
            reference.name += suffix * (reference.name in names)
    for name in names:
        functions[name].signature.name += suffix


def strip_defaults(graph: Message, registry: OpRegistry) -> None:
    """A loader whose TensorFlow is older than an attribute refuses a node that has it."""
    for node in (*graph.node, *(node for each in graph.library.function for node in each.node_def)):
        for attr in registry[node.op].attr if node.op in registry else ():
            has_both = attr.HasField("default_value") and attr.name in node.attr
            if has_both and node.attr[attr.name] == attr.default_value:
                del node.attr[attr.name]


def remove(library: Message, names: Container[str]) -> None:
    for index in reversed(range(len(library.function))):
        if library.function[index].signature.name in names:
            del library.function[index]
