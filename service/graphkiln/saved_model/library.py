"""Adds and removes the functions of a model's library."""

from collections.abc import Container

from graphkiln.ir.protos import Message
from graphkiln.ir.serde.calls import by_name


def add_missing(library: Message, source: Message) -> None:
    """A rewrite names what it adds after the content, so equal names are equal functions."""
    known = by_name(library)
    for function in source.function:
        if function.signature.name not in known:
            library.function.append(function)


def remove(library: Message, names: Container[str]) -> None:
    for index in reversed(range(len(library.function))):
        if library.function[index].signature.name in names:
            del library.function[index]
