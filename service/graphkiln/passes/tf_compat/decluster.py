"""Takes out of their marked clusters the nodes that would cost a copy or a compile there."""

from collections import defaultdict
from dataclasses import replace

from graphkiln import dtypes
from graphkiln.analysis import constants
from graphkiln.ir.edits import drop_attrs
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.traversal import innermost_first
from graphkiln.passes.unit import Unit
from graphkiln.passes.user_marks import CLUSTER
from graphkiln.placement import Device
from graphkiln.tf_bridge import memory

_SHAPE_READERS = frozenset({"Shape", "Rank", "Size"})
_DEFAULT_DEVICE = Device("localhost", "0", "0", "CPU", "0")


def decluster(unit: Unit) -> None:
    for step in (_avoid_host_copies, _avoid_recompiles, _release_shape_readers):
        for graph in innermost_first(unit.graph):
            step(graph)


def _avoid_host_copies(graph: Graph) -> None:
    """A cluster returns device memory, so a host value that the host reads is computed there."""
    readers: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
    for node in graph.nodes:
        for index, tensor in enumerate(node.inputs):
            readers[tensor.node].append((node, index))
    needed = {*graph.roots(), *(each for node in graph.nodes for each in node.controls)}
    copies: dict[Node, Node] = {}
    unread: set[Node] = set()
    for node in reversed(graph.nodes):
        if not _can_be_copied(node):
            continue
        edges = [(reader, index) for reader, index in readers[node] if reader not in unread]
        outside = [(reader, index) for reader, index in edges if not _together(node, reader)]
        if not any(_is_on_host(*edge) for edge in outside) or not _can_leave(node):
            continue
        name = graph.fresh_name(f"{node.name}/declustered")
        copy = replace(node, name=name, inputs=list(node.inputs), controls=list(node.controls))
        copies[node] = copy
        drop_attrs(copy, CLUSTER)
        for reader, index in outside:
            reader.inputs[index] = Tensor(copy, reader.inputs[index].port)
        for index, tensor in enumerate(copy.inputs):
            readers[tensor.node].append((copy, index))
        if len(outside) == len(edges) and node not in needed:
            unread.add(node)
    both = (each for node in graph.nodes for each in (node, copies.get(node)))
    graph.nodes = [node for node in both if node and node not in unread]


def _can_be_copied(node: Node) -> bool:
    """A second copy of a stateful op would act, or draw, a second time."""
    if not _cluster(node) or node.op in _SHAPE_READERS or node.stateful or node.regions:
        return False
    return not _handles(node, dtypes.RESOURCE)


def _is_on_host(reader: Node, index: int) -> bool:
    written = memory.writes_host_memory(reader.inputs[index])
    return written and memory.reads_host_memory(reader, index)


def _avoid_recompiles(graph: Graph) -> None:
    """Many inputs can give one size, and a cluster compiles for each value that it must know."""
    demanded = constants.constant_nodes(graph, follows=lambda t, node: _together(t.node, node))
    for node in graph.nodes:
        if node not in demanded or not _is_on_the_edge(node) or not _can_leave(node):
            continue
        if node.op != "Const" or any(_device(each) != _device(node) for each in node.controls):
            drop_attrs(node, CLUSTER)


def _release_shape_readers(graph: Graph) -> None:
    """Outside, such an op keeps a large tensor from living until the cluster runs."""
    for node in graph.nodes:
        if node.op in _SHAPE_READERS and _is_on_the_edge(node):
            drop_attrs(node, CLUSTER)


def _can_leave(node: Node) -> bool:
    """A tensor list cannot cross a cluster's edge."""
    if _device(node).type.startswith("XLA_") or _handles(node, dtypes.VARIANT):
        return False
    return memory.has_kernel(node)


def _handles(node: Node, dtype: int) -> bool:
    return any(tensor.dtype == dtype for tensor in (*node.inputs, *node.outputs))


def _is_on_the_edge(node: Node) -> bool:
    return bool(_cluster(node)) and not any(_together(node, each) for each in node.predecessors())


def _together(node: Node, other: Node) -> bool:
    return bool(_cluster(node)) and _cluster(node) == _cluster(other)


def _cluster(node: Node) -> bytes:
    name = node.attr(CLUSTER)
    return name if isinstance(name, bytes) else b""


def _device(node: Node) -> Device:
    return Device.parse(node.device).filled_from(_DEFAULT_DEVICE)
