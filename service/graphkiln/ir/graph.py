"""The graph that passes work on: nodes that point at their inputs, and bodies nested in nodes."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs, kinds
from graphkiln.ir.debug_info import Stack
from graphkiln.ir.protos import Message
from graphkiln.placement import ANYWHERE, Device
from graphkiln.specs import Spec

_CYCLE_NODES_SHOWN = 8


class Cycle(InvalidInput):
    nodes: Sequence[Node] = ()
    """Each waits for the one before it, and the first for the last."""


class Call(NamedTuple):
    node: str
    function: str


class Origin(NamedTuple):
    """Where a node comes from. Passes hand it on, so that a report can point at the source."""

    calls: tuple[Call, ...] = ()
    stack: Stack = ()
    added: bool = False
    """Made by a pass, on behalf of the node that has the same stack."""


_NOWHERE = Origin()


class Tensor(NamedTuple):
    node: Node
    port: int = 0

    @property
    def dtype(self) -> int:
        return self.node.dtypes[self.port]

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.port}"


@dataclass(eq=False, slots=True, repr=False)
class Node:
    name: str
    op: str
    inputs: list[Tensor] = field(default_factory=list)
    controls: list[Node] = field(default_factory=list)
    attrs: attrs.Attrs = field(default_factory=dict)
    """Shared between nodes: replace it, never change it."""
    dtypes: tuple[int, ...] = ()
    ports: tuple[str, ...] = ()
    """How a function body names each output, such as `output:0`."""
    input_names: tuple[str, ...] = ()
    """What the op's definition calls each input."""
    device: str = ""
    """As the graph spells it."""
    colocated: tuple[Node, ...] = ()
    """The nodes that it asks to share a device with, which need not be in the graph any more."""
    placed: Device = ANYWHERE
    """What is known of the device that it runs on. Worked out only for a GPU target."""
    stateful: bool = False
    registered: bool = True
    """False if neither TensorFlow nor the library defines the op."""
    jit: bool = False
    """True if it comes from a function marked `jit_compile=True`."""
    group: str = ""
    """The cluster or scope that the program put it in. Two groups never share a cluster."""
    demanded: bool = False
    """The program asks for it to be compiled, so neither its size nor its speed counts against."""
    origin: Origin = _NOWHERE
    regions: Mapping[str, Sequence[Graph]] = field(default_factory=dict)
    """Its own copy of each function that it runs, by attribute."""

    def attr(self, name: str, default: Any = None) -> Any:
        return attrs.decode(self.attrs[name]) if name in self.attrs else default

    @property
    def outputs(self) -> list[Tensor]:
        return [Tensor(self, port) for port in range(len(self.dtypes))]

    @property
    def bodies(self) -> list[Graph]:
        return [body for bodies in self.regions.values() for body in bodies]

    @property
    def acts(self) -> bool:
        return self.stateful and self.op not in kinds.READS

    def predecessors(self) -> list[Node]:
        """The nodes that it waits for in one iteration, so without a loop's back edge."""
        sources = [tensor.node for tensor in self.inputs]
        if self.op in kinds.MERGES:
            sources = [node for node in sources if node.op not in kinds.NEXT_ITERATIONS]
        return sources + self.controls

    def wait_for(self, nodes: Iterable[Node]) -> None:
        self.controls = list(dict.fromkeys([*self.controls, *nodes]))

    def become(self, other: Node) -> None:
        """Takes over what `other` computes, and keeps its own name, place and control edges."""
        self.op, self.inputs, self.attrs = other.op, other.inputs, other.attrs
        self.dtypes, self.ports, self.input_names = other.dtypes, other.ports, other.input_names
        self.stateful, self.registered, self.regions = other.stateful, True, other.regions

    def __repr__(self) -> str:
        return f"{quoted(self.name)} ({self.op[:100]})"


@dataclass(eq=False, slots=True, repr=False)
class Graph:
    """The top level of a GraphDef, or a function's body.

    Between passes, `nodes` lists every node after its predecessors, and otherwise in the order
    that the program made them.
    """

    nodes: list[Node] = field(default_factory=list)
    is_function: bool = False

    args: list[Node] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)
    effects: dict[str, Node] = field(default_factory=dict)
    """A function's control outputs, by name."""
    definition: Message | None = None
    """The FunctionDef that it was read from."""
    name: str = ""
    """The name to write it under; without one, it is named after its contents."""
    name_may_change: bool = False
    """If a different function has its name, it is written under another."""
    result_names: list[str] | None = None
    """If set, the signature is made afresh, with TensorFlow's names for these and for `args`."""
    attrs: attrs.Attrs = field(default_factory=dict)
    """A function's attributes, besides those of its definition."""

    kept: list[Node] = field(default_factory=list)
    """The nodes of a GraphDef that a session may fetch or run, each alone."""
    only_run: frozenset[str] = frozenset()
    """The names of the kept nodes whose outputs no session fetches."""
    feeds: dict[Tensor, Spec | None] = field(default_factory=dict)
    legacy_shapes: bool = False
    """The GraphDef is so old that a Placeholder's empty shape means an unknown one."""

    _names: dict[str, int] = field(default_factory=dict)
    _submitted: object = None

    def fresh_name(self, wanted: str) -> str:
        """Reserves `wanted`, with a number after it if a node has or had that name."""
        self.reserve(())
        name = wanted
        while name in self._names:
            self._names[wanted] += 1
            name = f"{wanted}_{self._names[wanted]}"
        self._names[name] = 0
        return name

    def reserve(self, names: Iterable[str]) -> None:
        """Keeps `fresh_name` from giving these."""
        if not self._names:
            self._names = dict.fromkeys((node.name for node in self.nodes), 0)
        for name in names:
            self._names.setdefault(name, 0)

    def keep_as_submitted(self, keep: bool = True) -> None:
        """Has its definition written in its place, until anything in it or below it changes."""
        self._submitted = self._contents() if keep else None

    @property
    def is_as_submitted(self) -> bool:
        return (
            self._submitted is not None
            and not self.name
            and self._submitted == self._contents()
            and all(body.is_as_submitted for node in self.nodes for body in node.bodies)
        )

    @property
    def written_name(self) -> str:
        """Empty if it is named after its contents."""
        return (
            self.definition.signature.name
            if self.definition and self.is_as_submitted
            else self.name
        )

    def _contents(self) -> object:
        """By names, so that a copy has the same."""
        nodes = [
            (
                *(node.name, node.op, node.attrs, node.device),
                [(source.name, port) for source, port in node.inputs],
                [source.name for source in node.controls],
            )
            for node in self.nodes
        ]
        effects = {name: node.name for name, node in self.effects.items()}
        interface = [arg.name for arg in self.args], [each.name for each in self.results], effects
        return nodes, interface, self.attrs, self.definition, self.result_names

    def walk(self) -> Iterator[Graph]:
        """Yields this graph, then every body nested in it."""
        yield self
        for node in self.nodes:
            if node.regions:
                for body in node.bodies:
                    yield from body.walk()

    def sort(self) -> None:
        self.nodes = in_dependency_order(self.nodes, Node.predecessors)

    def rewire(self, tensors: Mapping[Tensor, Tensor], controls: Mapping[Node, Node]) -> None:
        """Makes whatever reads or waits for a key use its value instead."""
        if not tensors and not controls:
            return
        for node in self.nodes:
            node.inputs = [tensors.get(tensor, tensor) for tensor in node.inputs]
            if node.controls:
                node.controls = list(dict.fromkeys(controls.get(n, n) for n in node.controls))
        self.results = [tensors.get(tensor, tensor) for tensor in self.results]
        self.effects = {name: controls.get(node, node) for name, node in self.effects.items()}

    def roots(self) -> list[Node]:
        """The nodes that run for their own sake."""
        if not self.is_function:
            return self.kept
        acting = (node for node in self.nodes if node.acts)
        return [*(tensor.node for tensor in self.results), *self.effects.values(), *acting]

    def prune(self) -> None:
        """Drops the nodes that no root needs. Arguments and feeds stay.

        TensorFlow runs a computation whole, so any part of one needs all of its effects.
        """
        effects: dict[bytes, list[Node]] = {}
        for node in self.nodes:
            if kinds.COMPILE_ID in node.attrs and node.acts and node.attr(kinds.COMPILE_ID):
                effects.setdefault(node.attrs[kinds.COMPILE_ID], []).append(node)
        pending = [*self.roots(), *self.args, *(tensor.node for tensor in self.feeds)]
        needed = set(pending)
        while pending:
            node = pending.pop()
            whole = effects.pop(node.attrs.get(kinds.COMPILE_ID, b""), ()) if effects else ()
            for source in (*(tensor.node for tensor in node.inputs), *node.controls, *whole):
                if source not in needed:
                    needed.add(source)
                    pending.append(source)
        self.nodes = [node for node in self.nodes if node in needed]


def copy_node(node: Node, copies: dict[Node, Node]) -> Node:
    """Copies a node and its bodies, noting each copy. The copy reads the original's inputs."""
    regions = {
        name: [_copy_body(body, copies) for body in bodies] for name, bodies in node.regions.items()
    }
    copies[node] = replace(node, regions=regions)
    return copies[node]


def _copy_body(body: Graph, copies: dict[Node, Node]) -> Graph:
    copy = replace(body, nodes=[copy_node(node, copies) for node in body.nodes], _names={})
    copy.args = [copies[arg] for arg in body.args]
    outputs = {t: Tensor(copies[node], t.port) for node in body.nodes for t in node.outputs}
    copy.rewire(outputs, copies)
    return copy


def in_dependency_order(
    nodes: Sequence[Node], predecessors: Callable[[Node], Sequence[Node]]
) -> list[Node]:
    """Sorts topologically, moving nodes no further than that takes."""
    position = {node: index for index, node in enumerate(nodes)}
    sources = [[position[source] for source in predecessors(node)] for node in nodes]
    if all(max(each, default=-1) < index for index, each in enumerate(sources)):
        return list(nodes)
    consumers: list[list[int]] = [[] for _ in nodes]
    for index, each in enumerate(sources):
        for source in each:
            consumers[source].append(index)
    waiting = [len(each) for each in sources]
    ready = [index for index, count in enumerate(waiting) if not count]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for consumer in consumers[index]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    if len(order) < len(nodes):
        raise _cycle(nodes, sources, waiting)
    return order


def _cycle(nodes: Sequence[Node], sources: list[list[int]], waiting: list[int]) -> Cycle:
    path: dict[int, int] = {}
    index = next(index for index, count in enumerate(waiting) if count)
    while index not in path:
        path[index] = len(path)
        index = next(source for source in sources[index] if waiting[source])
    ring = [nodes[each] for each in reversed(list(path)[path[index] :])]
    names = [quoted(node.name) for node in ring]
    end = "..." if len(names) > _CYCLE_NODES_SHOWN else names[0]
    cycle = Cycle(f"The graph has a cycle: {' -> '.join([*names[:_CYCLE_NODES_SHOWN], end])}.")
    cycle.nodes = ring
    return cycle
