"""Where TensorFlow would run each node of a graph that is headed for a GPU."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import product

from graphkiln import dtypes
from graphkiln.errors import InvalidInput
from graphkiln.ir import kinds
from graphkiln.ir.graph import Graph, Node
from graphkiln.ir.traversal import connected
from graphkiln.placement import ANYWHERE, Device


def place(graph: Graph, around: Device = ANYWHERE, args: Sequence[Device] = ()) -> None:
    """Sets each node's `placed`. A body gets the devices of its caller and its arguments."""
    # A function's variables exist already, so how it uses them cannot move them.
    given = {arg: _asked(arg) for arg in graph.args if arg.dtypes[0] == dtypes.RESOURCE}
    for arg, device in zip(graph.args, args, strict=False):
        if arg in given:
            given[arg] = device
    shared = _shared_devices(graph, given)
    for node in graph.nodes:
        if node in given:
            node.placed = given[node]
            continue
        node.placed = _asked(node).filled_from(shared.get(node, ANYWHERE)).filled_from(around)
        if not node.regions:
            for holder in _holders(node):
                node.placed = holder.placed.filled_from(node.placed)
        for body in node.bodies:
            passed = node.inputs[len(node.inputs) - len(body.args) :]
            place(body, node.placed, [tensor.node.placed for tensor in passed])


def common_device(nodes: Sequence[Node]) -> Device:
    """The most exact name for the device that the nodes share."""
    inside = [each for node in nodes for body in node.bodies for each in residents(body)]
    names = dict.fromkeys(node.placed for node in nodes)
    return reduce(Device.filled_from, names, common_device(inside) if inside else ANYWHERE)


def residents(body: Graph) -> list[Node]:
    """The nodes whose device counts: not constants, nor arguments that could be anywhere."""
    return [
        node
        for node in body.nodes
        if node.op != "Const" and (node.op != kinds.ARG or node.placed != ANYWHERE)
    ]


class Homes:
    """Completes partial names, so that those which mean one device compare equal."""

    def __init__(self, top: Graph) -> None:
        placed = {node.placed for graph in top.walk() for node in graph.nodes}
        named = {_with_defaults(each) for each in placed if each.type}
        vague = {other for each in named for other in _vaguer(each) if other != each}
        self._meanings: dict[Device, list[Device]] = defaultdict(list)
        for each in named - vague:
            for other in _vaguer(each):
                self._meanings[other].append(each)

    def of(self, node: Node) -> Device:
        """An open job, replica or task means that of the only named device that fits."""
        device = _with_defaults(node.placed)
        meanings = self._meanings.get(device, ())
        return meanings[0] if len(meanings) == 1 else device


def _with_defaults(device: Device) -> Device:
    """TensorFlow prefers a GPU, and the first device of a type."""
    return device._replace(type=device.type or "GPU", number=device.number or "0")


def _vaguer(device: Device) -> set[Device]:
    """The name with each choice of its job, replica and task left open."""
    choices = product((device.job, ""), (device.replica, ""), (device.task, ""))
    return {Device(*each, device.type, device.number) for each in choices}


def _asked(node: Node) -> Device:
    try:
        return Device.parse(node.device) if node.device else ANYWHERE
    except InvalidInput as error:
        raise InvalidInput(f"Node {node} cannot be placed: {error}") from None


def _holders(node: Node) -> list[Node]:
    """The producers of the handles that it uses."""
    if node.op in kinds.MERGES:
        return []
    return [t.node for t in node.inputs if t.dtype == dtypes.RESOURCE]


def _shared_devices(graph: Graph, given: dict[Node, Device]) -> dict[Node, Device]:
    """For each node that colocation or a variable ties to others, what they ask for together."""
    ties: list[tuple[Node, Node]] = []
    for node in graph.nodes:
        holders = [] if node.regions else [each for each in _holders(node) if each not in given]
        ties += [(other, node) for other in (*node.colocated, *holders)]
    shared: dict[Node, Device] = {}
    for group in connected(ties):
        group.sort(key=lambda node: dtypes.RESOURCE not in node.dtypes)  # variables decide
        asked = (given.get(node) or _asked(node) for node in group)
        shared.update(dict.fromkeys(group, reduce(Device.filled_from, asked)))
    return shared
