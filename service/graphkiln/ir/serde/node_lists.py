"""Edits the nodes of a GraphDef or of a FunctionDef in place, though they name tensors apart."""

from collections.abc import Iterable, Mapping

from graphkiln.ir import attrs
from graphkiln.ir.protos import Message

Fields = Mapping[str, tuple[str, object]]
"""Attributes, each with its kind, such as `list(type)`."""


def node_name(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def add_node(nodes: Message, name: str, op: str, inputs: Iterable[str], fields: Fields) -> Message:
    node = nodes.add(name=name, op=op, input=sorted(inputs, key=lambda each: each[0] == "^"))
    attrs.to_proto({key: attrs.encode(*value) for key, value in fields.items()}, node.attr)
    return node


def split_inputs(node: Message) -> tuple[list[str], list[str]]:
    """Its data inputs and its control inputs."""
    return [i for i in node.input if i[0] != "^"], [i for i in node.input if i[0] == "^"]


class Scope:
    """The main graph, or the body of `function`."""

    def __init__(self, nodes: Message, function: Message | None = None) -> None:
        self.nodes = nodes
        self.function = function
        self._names = {node.name for node in nodes}
        self._moved: dict[str, str] = {}

    def add(self, name: str, op: str, inputs: Iterable[str], fields: Fields) -> str:
        """Returns the name that it got."""
        while name in self._names:
            name += "_"
        self._names.add(name)
        add_node(self.nodes, name, op, inputs, fields)
        return name

    def output(self, name: str, index: int = 0, argument: str = "output") -> str:
        return f"{name}:{index}" if self.function is None else f"{name}:{argument}:{index}"

    def replace(
        self, node: Message, op: str, inputs: Iterable[str], fields: Fields, outputs: Iterable[str]
    ) -> None:
        """`op` has one list of results, named `output`. `outputs` are the old ones, as `arg:0`."""
        if self.function is not None:
            for index, old in enumerate(outputs):
                self._moved[f"{node.name}:{old}"] = self.output(node.name, index)
        node.CopyFrom(add_node(self.nodes, node.name, op, inputs, fields))
        del self.nodes[-1]

    def reconnect(self) -> None:
        """Points the readers of replaced nodes at their new outputs."""
        if self.function is None or not self._moved:
            return
        for node in self.nodes:
            node.input[:] = [self._moved.get(each, each) for each in node.input]
        for result, source in list(self.function.ret.items()):
            self.function.ret[result] = self._moved.get(source, source)

    def always_run(self, name: str) -> None:
        if self.function is not None and name not in self.function.control_ret.values():
            self.function.signature.control_output.append(f"{name}/runs")
            self.function.control_ret[f"{name}/runs"] = name


def scopes_of(graph_def: Message) -> list[Scope]:
    functions = graph_def.library.function
    return [Scope(graph_def.node), *(Scope(each.node_def, each) for each in functions)]
