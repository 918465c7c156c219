"""Orders a body's host work into round trips, so that neither side can wait for itself."""

from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterator
from itertools import count
from typing import NamedTuple

from graphkiln.ir.graph import Graph, Node
from graphkiln.passes.host_compute.host_assignment import AUTO, group_of


class Round(NamedTuple):
    group: str
    """Empty for a branch, a loop or a call that holds host work, which is then the only node."""
    nodes: list[Node]


def rounds(body: Graph, holders: Container[Node]) -> list[Round]:
    """In an order that their dependencies allow.

    A group is one round, unless a path leaves it and comes back. It is then cut where it must be.
    """
    return _Schedule(body, holders).run()


def automatic_names(taken: Container[str]) -> Iterator[str]:
    return (name for number in count() if (name := f"{AUTO}{number}") not in taken)


class _Schedule:
    def __init__(self, body: Graph, holders: Container[Node]) -> None:
        self._holders = holders
        self._groups = {node: group_of(node) for node in body.nodes}
        self._left = Counter(self._groups.values())
        self._waiting = {node: len(node.predecessors()) for node in body.nodes}
        self._after: dict[Node, list[Node]] = defaultdict(list)
        for node in body.nodes:
            for source in node.predecessors():
                self._after[source].append(node)
        self._ready = deque(node for node in body.nodes if not self._waiting[node])
        self._gathered: dict[str, list[Node]] = {}
        self._working: dict[str, None] = {}
        self._rounds: list[Round] = []

    def run(self) -> list[Round]:
        while self._ready or self._gathered:
            if self._ready:
                self._visit(self._ready.popleft())
            else:
                # A round of constants alone would be a wasted trip.
                choices = self._working or self._gathered
                self._close(AUTO if AUTO in choices else next(iter(choices)))
        return self._rounds

    def _visit(self, node: Node) -> None:
        group = self._groups[node]
        if not group:
            if node in self._holders:
                self._rounds.append(Round("", [node]))
            self._release(self._after[node])
            return
        self._gathered.setdefault(group, []).append(node)
        if node.op != "Const":
            self._working[group] = None
        self._left[group] -= 1
        self._release([each for each in self._after[node] if self._groups[each] == group])
        if not self._left[group]:
            self._close(group)

    def _close(self, group: str) -> None:
        nodes = self._gathered.pop(group)
        self._working.pop(group, None)
        self._rounds.append(Round(group, nodes))
        for node in nodes:
            self._release([each for each in self._after[node] if self._groups[each] != group])

    def _release(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._waiting[node] -= 1
            if not self._waiting[node]:
                self._ready.append(node)
