"""Refuses a marked group that one call could not stand for."""

import re
from collections.abc import Mapping, Sequence

from graphkiln import dtypes
from graphkiln.analysis import deadness
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import kinds
from graphkiln.ir.graph import Cycle, Graph, Node, Tensor, in_dependency_order
from graphkiln.ir.serde.importer import Importer
from graphkiln.placement import Device

NODE_NAME = re.compile(r"[A-Za-z0-9.][\w./>-]*", re.ASCII)

_PATH_NODES_SHOWN = 12

Groups = Mapping[str, Sequence[Node]]


def refuse_unmovable(group: str, node: Node, graph: Graph) -> None:
    if not NODE_NAME.fullmatch(group):
        raise InvalidInput(f"The group {quoted(group)} of {node} cannot be a node's name.")
    # A GraphDef numbers outputs, and only an op's definition has a function's names for them.
    if not node.registered and node.dtypes and not graph.is_function:
        raise InvalidInput(f"The group {quoted(group)} holds {node}, whose op is not defined.")


def refuse_bad_types(
    group: str, members: Sequence[Node], outputs: Sequence[Tensor], importer: Importer
) -> None:
    for tensor in outputs:
        if dtypes.is_ref(tensor.dtype) or tensor.dtype == dtypes.UNKNOWN:
            raise InvalidInput(
                f"The group {quoted(group)} cannot return {quoted(tensor.name)}, whose type is "
                f"{dtypes.name(tensor.dtype)}."
            )
    inside = set(members)
    for node in members:
        for index, tensor in enumerate(node.inputs):
            if tensor.node not in inside and _lacks_value_type(node, index, importer):
                raise InvalidInput(
                    f"The group {quoted(group)} cannot take {quoted(tensor.name)}: {node} needs "
                    f"it as {dtypes.name(tensor.dtype)}."
                )


def _lacks_value_type(node: Node, index: int, importer: Importer) -> bool:
    dtype = node.inputs[index].dtype
    if dtypes.is_ref(dtype) and node.op in importer.library.registry:
        return dtypes.is_ref(importer.signature(node.op, node.attrs).input_dtypes[index])
    return dtype == dtypes.UNKNOWN


def device_of(group: str, members: Sequence[Node]) -> str:
    """The first that a member names, or else one that a member is colocated with."""
    compiled = [node for node in members if "_xla_outside_compilation" not in node.attrs]
    residents = [node for node in compiled if node.op != "Const"]
    leaders = [leader for node in residents for leader in node.colocated]
    naming: dict[str, Node] = {}
    for node in (*residents, *leaders):
        naming.setdefault(node.device, node)
    seen: dict[int, tuple[str, Node]] = {}
    for device, node in naming.items():
        for position, part in enumerate(Device.parse(device)):
            if part and (first := seen.setdefault(position, (part, node)))[0] != part:
                raise InvalidInput(
                    f"The group {quoted(group)} spans devices: {first[1]} is on "
                    f"{quoted(first[1].device)} and {node} on {quoted(device)}."
                )
    return next(filter(None, (*naming, *(node.device for node in compiled or members))), "")


def refuse_reentry(graph: Graph, groups: Groups) -> None:
    group_of = {node: name for name, members in groups.items() for node in members}
    leader = {node: members[0] for members in groups.values() for node in members}
    edges: dict[Node, dict[Node, tuple[Node, Node]]] = {}
    for node in graph.nodes:
        head = leader.get(node, node)
        entering = edges.setdefault(head, {})
        for source in node.predecessors():
            if (tail := leader.get(source, source)) is not head:
                entering.setdefault(tail, (source, node))
    try:
        in_dependency_order(list(edges), lambda node: list(edges[node]))
    except Cycle as cycle:
        start = next(index for index, node in enumerate(cycle.nodes) if node in group_of)
        ring = [*cycle.nodes[start:], *cycle.nodes[: start + 1]]
        steps = (edges[ring[index + 1]][tail] for index, tail in enumerate(ring[:-1]))
        path = [
            quoted(node.name) + (f" in {quoted(group_of[node])}" if node in group_of else "")
            for node in dict.fromkeys(node for step in steps for node in step)
        ]
        if len(path) > _PATH_NODES_SHOWN:
            path[_PATH_NODES_SHOWN - 2 : -1] = ["..."]
        raise InvalidInput(
            f"The group {quoted(group_of[ring[0]])} is left and entered again, so its call would "
            f"wait for itself: {' -> '.join(path)}."
        ) from None


def refuse_mixed_liveness(graph: Graph, groups: Groups) -> None:
    """A call runs in one loop frame, only if all its inputs are live, and gives no dead result."""
    if not any(node.op in kinds.DATAFLOW_CONTROL for node in graph.nodes):
        return
    live = deadness.liveness(graph)
    group_of = {node: name for name, members in groups.items() for node in members}
    entering: dict[str, set[deadness.Liveness]] = {name: set() for name in groups}
    exposed = [*graph.results, *(tensor for node in graph.kept for tensor in node.outputs)]
    leaving = [(t.node, deadness.of_tensor(t, live)) for t in exposed if t.node in group_of]
    leaving += [(n, live[n]) for n in (*graph.kept, *graph.effects.values()) if n in group_of]
    for node in graph.nodes:
        edges = [(tensor.node, deadness.of_tensor(tensor, live)) for tensor in node.inputs]
        for source, liveness in (*edges, *((each, live[each]) for each in node.controls)):
            if group_of.get(source) == group_of.get(node):
                continue
            if node in group_of:
                entering[group_of[node]].add(liveness)
            if source in group_of:
                leaving.append((source, liveness))
                # A Merge knows a back edge, and a frame its entrance, by the op that it reads.
                if source.op in kinds.NEXT_ITERATIONS or source.op in kinds.ENTERS:
                    raise _mixed(group_of[source], source)
    calls = {}
    for name, each in entering.items():
        frames = {liveness.frame for liveness in each}
        if len(frames) > 1:
            raise InvalidInput(f"The group {quoted(name)} has inputs from different loop frames.")
        terms = frozenset(term for liveness in each for term in liveness.terms)
        calls[name] = deadness.Liveness(next(iter(frames), ()), terms)
    for node, liveness in leaving:
        if liveness != calls[group_of[node]]:
            raise _mixed(group_of[node], node)
    for node, name in group_of.items():
        if node.stateful and not live[node].terms >= calls[name].terms:
            raise _mixed(name, node)


def _mixed(group: str, node: Node) -> InvalidInput:
    return InvalidInput(
        f"The group {quoted(group)} spans branches or loop frames: {node} does not run exactly "
        "when all of the group's inputs are live."
    )
