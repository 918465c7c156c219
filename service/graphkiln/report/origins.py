"""Traces each tensor list to its maker, and each shape that depends on data to where that began."""

from collections.abc import Iterable

from graphkiln import dtypes
from graphkiln.ir import kinds
from graphkiln.ir.facts import Facts
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops import registry
from graphkiln.report.op_locations import OpLocations


def is_accumulator(node: Node) -> bool:
    """Whether it makes a list in which a loop keeps its values for the gradient."""
    return node.op == "EmptyTensorList" and "accumulator" in node.name.rpartition("/")[2]


def sizes_by_data(node: Node) -> bool:
    record = registry.info(node)
    return record.pads_its_result or record.sized_by_data


class Origins:
    def __init__(self, locations: OpLocations) -> None:
        self._locations = locations
        self._wiring = locations.wiring
        self._shapes: dict[Tensor, Node] = {}
        """Also for the sizes that are read off such a shape."""
        self._lists: dict[Tensor, Node] = {}
        self._inherited: dict[Node, Node | None] = {}
        self._visit(node for node in locations.graph_of if locations.holder(node) is None)

    def list_of(self, node: Node) -> Node | None:
        """The maker of the first list that it reads or makes."""
        return next(iter(self.lists_of(node)), None)

    def lists_of(self, node: Node) -> list[Node]:
        tensors = (*self._wiring.inputs(node), *node.outputs) if self._lists else ()
        return [self._lists[each] for each in tensors if each in self._lists]

    def inherited(self, node: Node) -> Node | None:
        """The op because of which an input's shape, or a size among its inputs, depends on data."""
        if node not in self._inherited:
            self._inherited[node] = self._first(self._wiring.inputs(node))
        return self._inherited[node]

    def of_results(self, node: Node) -> Node | None:
        return self._first(node.outputs)

    def _first(self, tensors: Iterable[Tensor]) -> Node | None:
        """A loop's values may vary only because of an op in it, so an op goes before a loop."""
        holder = None
        for origin in map(self._shapes.get, tensors):
            if origin and not origin.regions:
                return origin
            holder = holder or origin
        return holder

    def _visit(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.regions:
                self._region(node)
            elif node.op != "Const" and node.op != kinds.ARG:
                self._op(node)

    def _op(self, node: Node) -> None:
        inputs = self._wiring.inputs(node)
        inherited = self.inherited(node) if self._shapes else None
        if node.op == "TensorListPopBack":  # A loop's gradient gets its sizes this way.
            inherited = inherited or self.list_of(node)
        for port, facts in enumerate(self._wiring.table.get(node, ())):
            if facts.dtype == dtypes.VARIANT:
                passed = inputs[port:] if node.op == "IdentityN" else inputs
                maker = next((self._lists[each] for each in passed if each in self._lists), node)
                self._lists[Tensor(node, port)] = maker
            elif facts.varies:
                own = sizes_by_data(node)
                origin = node if own else inherited or self.list_of(node) or node
                self._shapes[Tensor(node, port)] = origin
            elif inherited and self._is_size(node, facts):
                self._shapes[Tensor(node, port)] = inherited

    def _is_size(self, node: Node, facts: Facts) -> bool:
        if facts.value or facts.dtype not in dtypes.INTEGERS:
            return False
        return registry.info(node).reads_only_shapes or not any(
            each.varies for each in self._locations.inputs(node)
        )

    def _region(self, node: Node) -> None:
        passed = self._locations.passed(node)
        for body in node.bodies:
            for arg, tensor in zip(body.args, passed, strict=False):
                self._carry(Tensor(arg), [tensor], node)
            self._visit(self._wiring.nodes(body))
        returned = [self._wiring.results(body) for body in node.regions.get("body", node.bodies)]
        for tensor in node.outputs:
            choices = [each[tensor.port] for each in returned if tensor.port < len(each)]
            self._carry(tensor, choices, node)

    def _carry(self, tensor: Tensor, sources: list[Tensor], holder: Node) -> None:
        """If no source's shape varies, it is the branch or the loop that makes it vary."""
        facts = self._wiring.facts(tensor)
        if facts.dtype == dtypes.VARIANT:
            makers = (self._lists[each] for each in sources if each in self._lists)
            self._lists[tensor] = next(makers, holder)
        elif origin := self._first(sources) or (holder if facts.varies else None):
            self._shapes[tensor] = origin
