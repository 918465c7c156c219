"""Makes new nodes for a pass, with their types filled in and their facts inferred."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from graphkiln import dtypes
from graphkiln.ir import attrs
from graphkiln.ir.facts import Facts, FactTable
from graphkiln.ir.graph import Graph, Node, Origin, Tensor
from graphkiln.ir.serde.importer import Importer
from graphkiln.ir.values import Value

Anchor = Node | Tensor
"""Something to wait for. A Tensor is one branch of a Switch, which no control edge can name."""


class Inferrer(Protocol):
    table: FactTable

    def visit(self, node: Node) -> None:
        """Adds the facts of a node whose inputs are in the table."""


class Builder:
    """Adds nodes on behalf of `owner`: they take its device and source line, and names under its.

    The pass puts `nodes` into the graph, where their inputs are ready.
    """

    def __init__(
        self, importer: Importer, inference: Inferrer | None, graph: Graph, owner: Node, scope: str
    ) -> None:
        self.nodes: list[Node] = []
        self._importer = importer
        self._inference = inference
        self._graph = graph
        self._owner = owner
        self._scope = f"{owner.name}/{scope}"
        self._controls: list[Node] = []

    def after(self, anchors: Iterable[Anchor]) -> list[Node]:
        """Makes every later node wait for the anchors. Returns them as nodes."""
        self._controls = [
            self.node("Identity", each) if isinstance(each, Tensor) else each for each in anchors
        ]
        return self._controls

    def facts(self, tensor: Tensor) -> Facts:
        assert self._inference is not None
        return self._inference.table.of(tensor)

    def const(self, data: Any, dtype: int) -> Tensor:
        return self.value(data if dtype == dtypes.STRING else Value.of(data, dtype))

    def value(self, value: Value | str) -> Tensor:
        return Tensor(self._add(self._importer.node("", "Const", attrs.constant(value))))

    def op(self, op: str, *inputs: Tensor | Sequence[Tensor], **given: Any) -> Tensor:
        """Like `node`, for an op with one result. A result that is already known is a Const."""
        result = Tensor(self.node(op, *inputs, **given))
        facts = self.facts(result)
        return self.value(facts.value) if facts.value and facts.proven else result

    def node(self, op: str, *inputs: Tensor | Sequence[Tensor], **given: Any) -> Node:
        """Takes one argument for each input of the op: a tensor, or a list where it takes one.

        Attributes that follow from the inputs need not be given.
        """
        definition = self._importer.library.registry[op]
        flat: list[Tensor] = []
        for arg, each in zip(definition.input_arg, inputs, strict=True):
            tensors = [each] if isinstance(each, Tensor) else list(each)
            types = [dtypes.base(tensor.dtype) for tensor in tensors]
            given |= {arg.number_attr: len(tensors), arg.type_list_attr: types}
            if types:
                given[arg.type_attr] = types[0]
            flat += tensors
        encoded = {
            attr.name: attrs.encode(attr.type, given[attr.name])
            for attr in definition.attr
            if attr.name in given
        }
        return self._add(self._importer.node("", op, encoded, flat))

    def copy(self, node: Node, inputs: Iterable[Tensor]) -> Node:
        """The same op, on other inputs."""
        public = {key: value for key, value in node.attrs.items() if key[0] != "_"}
        return self._add(self._importer.node("", node.op, public, inputs))

    def _add(self, node: Node) -> Node:
        owner = self._owner
        node.name = self._graph.fresh_name(f"{self._scope}/{node.op}")
        node.controls = list(self._controls)
        node.device, node.placed = owner.device, owner.placed
        node.group, node.demanded = owner.group, owner.demanded
        node.origin = Origin(owner.origin.calls, owner.origin.stack, added=True)
        if self._inference is not None:
            self._inference.visit(node)
        self.nodes.append(node)
        return node
