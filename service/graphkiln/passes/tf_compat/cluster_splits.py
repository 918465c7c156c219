"""Ways to cut a cluster into smaller ones. Each keeps dependency order, and makes no cycle."""

from collections.abc import Callable, Hashable, Mapping

from graphkiln.ir.graph import Node
from graphkiln.ir.traversal import connected
from graphkiln.ops import registry


def by_size(group: list[Node], most: int) -> list[list[Node]]:
    return [group[start : start + most] for start in range(0, len(group), most)]


def along_edges(group: list[Node]) -> list[list[Node]]:
    """Parts what no edge joins. Reading one constant is joint enough."""
    inside = set(group)
    ties = [(node, node) for node in group]
    for node in group:
        ties += [(node, n) for n in node.predecessors() if n in inside or n.op == "Const"]
    part_of = {node: index for index, part in enumerate(connected(ties)) for node in part}
    return _parts(group, part_of)


def before_other_devices(group: list[Node], is_foreign: Callable[[Node], bool]) -> list[list[Node]]:
    """Keeps the ops that need not wait for another device apart from those that must."""
    inside = set(group)
    waits: dict[Node, bool] = {}
    for node in group:
        waits[node] = any(waits[n] if n in inside else is_foreign(n) for n in node.predecessors())
    return _parts(group, waits)


def by_resource_order(group: list[Node]) -> list[list[Node]]:
    """Parts each read of a variable from the writes before it, to whichever variable."""
    reached: dict[Node, tuple[int, bool]] = {}
    for node in group:
        access = "read_write" if node.regions else registry.VARIABLE_ACCESS.get(node.op, "")
        earlier = (reached[each] for each in node.predecessors() if each in reached)
        part, written = max(earlier, default=(0, False))
        if written and "read" in access:
            part, written = part + 1, False
        reached[node] = part, written or "write" in access
    return _parts(group, {node: part for node, (part, _) in reached.items()})


def _parts(group: list[Node], key: Mapping[Node, Hashable]) -> list[list[Node]]:
    parts: dict[Hashable, list[Node]] = {}
    for node in group:
        parts.setdefault(key[node], []).append(node)
    return list(parts.values())
