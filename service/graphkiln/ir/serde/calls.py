"""Which functions the nodes of a message may call. Unlike FunctionLibrary, it checks nothing."""

from collections.abc import Iterable, Iterator

from graphkiln.ir import attrs
from graphkiln.ir.protos import Message
from graphkiln.ir.traversal import reached


def by_name(library: Message) -> dict[str, Message]:
    return {function.signature.name: function for function in library.function}


def names_in(nodes: Iterable[Message]) -> Iterator[str]:
    """Every name by which the nodes may call a function."""
    for node in nodes:
        yield node.op
        for value in node.attr.values():
            yield from (reference.name for reference in attrs.functions_in(value))


def reachable(functions: dict[str, Message], roots: Iterable[str]) -> set[str]:
    def callees(name: str) -> Iterator[str]:
        return (each for each in names_in(functions[name].node_def) if each in functions)

    return set(reached((each for each in roots if each in functions), callees))
