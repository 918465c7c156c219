"""How large a graph would be with every call inlined, worked out without inlining any."""

from collections.abc import Sequence
from typing import NamedTuple

from graphkiln.errors import InvalidInput
from graphkiln.ir.library import FunctionLibrary
from graphkiln.ir.limits import MAX_BYTES, MAX_NODES
from graphkiln.ir.protos import Message


class _Size(NamedTuple):
    nodes: int
    bytes: int


class Expansion:
    def __init__(self, library: FunctionLibrary) -> None:
        self._library = library
        self._sizes: dict[str, _Size] = {}

    def check_graph(self, nodes: Sequence[Message]) -> None:
        _check(_Size(len(nodes), 0))
        callees = self._library.referenced_by(nodes)
        for name in callees:
            self._library.check_calls(name)
        _check(self._with_callees(nodes, callees, 0))

    def check_function(self, name: str) -> None:
        self._library.check_calls(name)
        _check(self._size(name))

    def _size(self, name: str) -> _Size:
        if name not in self._sizes:
            function, callees = self._library[name], self._library.callees(name)
            self._sizes[name] = self._with_callees(function.node_def, callees, function.ByteSize())
        return self._sizes[name]

    def _with_callees(self, nodes: Sequence[Message], callees: list[str], own: int) -> _Size:
        below = [self._size(name) for name in callees]
        inlined = sum(each.nodes for each in below)
        # An inlined node takes on its call's name and device.
        prefix = max(len(node.name) + len(node.device) for node in nodes) if below else 0
        return _Size(len(nodes) + inlined, own + sum(e.bytes for e in below) + inlined * prefix)


def _check(size: _Size) -> None:
    if size.nodes > MAX_NODES:
        raise InvalidInput(
            f"The graph has more than {MAX_NODES:,} nodes, counting each call's own."
        )
    if size.bytes > MAX_BYTES:
        raise InvalidInput("The graph's functions pass 2 GiB, counting each once for each call.")
