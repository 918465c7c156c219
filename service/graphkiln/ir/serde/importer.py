"""From NodeDefs to the IR, checking names, edges and types on the way."""

import re
from collections.abc import Callable, Iterable, Mapping

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln.ir import attrs, kinds, limits, op_defs, protos
from graphkiln.ir.attrs import Attrs
from graphkiln.ir.debug_info import Traces
from graphkiln.ir.graph import Graph, Node, Origin, Tensor
from graphkiln.ir.library import FunctionLibrary
from graphkiln.ir.op_defs import Signature
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.expansion import Expansion

_EXPLICIT_SCALARS_SINCE = 22
ARG_DEVICE = "_graphkiln_device"
"""A job names its variables' devices in this attribute, so that no cluster spans two."""
_INDEX = re.compile(r"[0-9]{1,6}")
_PORT = re.compile(rf"(.*):({_INDEX.pattern})", re.DOTALL)


def split_tensor_name(name: str) -> tuple[str, int | None]:
    match = _PORT.fullmatch(name) if ":" in name else None
    return (match[1], int(match[2])) if match else (name, None)


def _note_colocations(by_name: Mapping[str, Node]) -> None:
    """Nodes that name one leader belong together, even if no node has that name."""
    absent: dict[str, Node] = {}
    for node in by_name.values():
        if "_class" in node.attrs:
            groups = protos.AttrValue.FromString(node.attrs["_class"]).list.s
            node.colocated = tuple(
                by_name.get(name) or absent.setdefault(name, Node(name, ""))
                for name in map(attrs.colocation_leader, groups)
            )


class Importer:
    """Reads the graph and the functions of one request."""

    def __init__(self, library: FunctionLibrary, traces: Traces) -> None:
        self.library = library
        self._traces = traces
        self._signatures: dict[tuple[str, tuple[tuple[str, bytes], ...]], Signature] = {}
        self._expansion = Expansion(library)
        self._listed = 0

    def signature(self, op: str, given: Attrs) -> Signature:
        key = (op, tuple(given.items()))
        if key not in self._signatures:
            is_function = op in self.library
            definition = self.library[op].signature if is_function else self.library.registry[op]
            self._signatures[key] = op_defs.resolve(definition, given)
        return self._signatures[key]

    def node(self, name: str, op: str, given: Attrs, inputs: Iterable[Tensor] = ()) -> Node:
        signature = self.signature(op, given)
        return Node(
            name,
            op,
            list(inputs),
            attrs=signature.attrs,
            dtypes=signature.dtypes,
            ports=signature.ports,
            input_names=signature.input_names,
            stateful=signature.stateful,
        )

    def declare_output(self, node: Node, port: int) -> None:
        """Only its uses tell what outputs an unregistered op has."""
        self._count_list(port + 1 - len(node.dtypes))
        node.dtypes += (dtypes.UNKNOWN,) * (port + 1 - len(node.dtypes))
        node.ports += tuple(f"output:{index}" for index in range(len(node.ports), port + 1))

    def read_graph(self, graph_def: Message) -> Graph:
        self._expansion.check_graph(graph_def.node)
        by_name = self._read_nodes(graph_def.node, "", {}, Origin())

        def tensors(reference: str) -> list[Tensor]:
            name, port = split_tensor_name(reference)
            node = _find(name, by_name)
            if not node.registered:
                self.declare_output(node, port or 0)
            if (port or 0) >= len(node.dtypes):
                raise InvalidInput(
                    f"it reads {quoted(reference)}, but {node} has {len(node.dtypes)} outputs"
                )
            return [Tensor(node, port or 0)]

        self._connect(graph_def.node, by_name, tensors)
        legacy = graph_def.versions.producer < _EXPLICIT_SCALARS_SINCE
        graph = Graph(list(by_name.values()), legacy_shapes=legacy)
        graph.sort()
        return graph

    def read_main_function(self, name: str) -> Graph:
        if self.library[name].signature.attr:
            raise InvalidInput(
                f"The function {quoted(name)} is generic over attributes; send a call of it."
            )
        self._expansion.check_function(name)
        return self.read_function(name, {}, Origin())

    def read_function(self, name: str, bindings: Attrs, origin: Origin) -> Graph:
        """Returns a new copy of the function's body, with `bindings` for its own attributes."""
        definition = self.library[name]
        try:
            return self._read_function(definition, bindings, origin)
        except InvalidInput as error:
            raise InvalidInput(f"In the function {quoted(name)}: {error}") from None

    def _read_function(self, definition: Message, bindings: Attrs, origin: Origin) -> Graph:
        function = definition.signature.name
        signature = self.signature(function, bindings)
        self._count_list(len(signature.input_dtypes) + len(signature.dtypes))
        generic = signature.attrs if definition.signature.attr else {}
        by_name = self._read_nodes(definition.node_def, function, generic, origin)
        graph = Graph(list(by_name.values()), is_function=True, definition=definition)
        args: dict[str, list[Tensor]] = {}
        for name, dtype in zip(signature.input_names, signature.input_dtypes, strict=True):
            arg = Node(graph.fresh_name(name), kinds.ARG, dtypes=(dtype,), origin=origin)
            if len(graph.args) in definition.arg_attr:
                placed = definition.arg_attr[len(graph.args)].attr.get(ARG_DEVICE)
                arg.device = placed.s.decode(errors="replace") if placed else ""
            args.setdefault(name, []).append(Tensor(arg))
            by_name.setdefault(name, arg)
            graph.args.append(arg)
        graph.nodes[:0] = graph.args

        def tensors(reference: str) -> list[Tensor]:
            name, _, port = reference.partition(":")
            if name in args and (not port or _INDEX.fullmatch(port)):
                found = args[name][int(port) : int(port) + 1] if port else args[name]
            else:
                found = _named_outputs(_find(name, by_name), port)
            if not found:
                raise InvalidInput(f"it reads {quoted(reference)}, which is no output")
            return found

        self._connect(definition.node_def, by_name, tensors)
        try:
            for output in definition.signature.output_arg:
                if output.name not in definition.ret:
                    raise InvalidInput(f"nothing is returned for {quoted(output.name)}")
                graph.results += tensors(definition.ret[output.name])
            check_dtypes(graph.results, signature.dtypes, "result")
            for name in sorted(definition.control_ret):
                graph.effects[name] = _find(definition.control_ret[name], by_name)
        except InvalidInput as error:
            raise InvalidInput(f"Its results are malformed: {error}") from None
        graph.sort()
        return graph

    def _read_nodes(
        self, node_defs: Iterable[Message], function: str, bindings: Attrs, origin: Origin
    ) -> dict[str, Node]:
        by_name: dict[str, Node] = {}
        for node_def in node_defs:
            name, op = node_def.name, node_def.op
            if name in by_name:
                raise InvalidInput(f"Two nodes are named {quoted(name)}.")
            if not name or not op:
                raise InvalidInput(f"Node {quoted(name or op)} lacks a name or an op.")
            given = attrs.from_proto(node_def.attr)
            if bindings:
                given = {key: _bound(value, bindings) for key, value in given.items()}
            if op in self.library.registry or op in self.library:
                try:
                    node = self.node(name, op, given)
                except InvalidInput as error:
                    raise _malformed(Node(name, op), error) from None
                self._count_list(len(node.input_names) + len(node.dtypes))
            else:
                node = Node(name, op, attrs=given, stateful=True, registered=False)
            node.device = node_def.device
            stack = self._traces.stack(name, function)
            node.origin = Origin(origin.calls, stack) if stack else origin
            by_name[name] = node
        _note_colocations(by_name)
        return by_name

    def _connect(
        self,
        node_defs: Iterable[Message],
        by_name: Mapping[str, Node],
        tensors: Callable[[str], list[Tensor]],
    ) -> None:
        for node_def in node_defs:
            node = by_name[node_def.name]
            try:
                for reference in node_def.input:
                    if reference.startswith("^"):
                        node.controls.append(_find(reference[1:], by_name))
                    else:
                        found = tensors(reference)
                        self._count_list(len(found))
                        node.inputs += found
                if node.registered:
                    expected = self.signature(node.op, node.attrs).input_dtypes
                    check_dtypes(node.inputs, expected, "input")
            except InvalidInput as error:
                raise _malformed(node, error) from None

    def _count_list(self, tensors: int) -> None:
        if tensors > limits.SHORT_LIST:
            self._listed += tensors
            if self._listed > limits.MAX_LISTED:
                raise InvalidInput(
                    f"The graph's lists of inputs and outputs hold over {limits.MAX_LISTED:,} "
                    "tensors."
                )


def check_dtypes(tensors: list[Tensor], expected: tuple[int, ...], what: str) -> None:
    if len(tensors) != len(expected):
        raise InvalidInput(f"it needs {len(expected)} {what}s and has {len(tensors)}")
    for index, ((node, port), wanted) in enumerate(zip(tensors, expected, strict=True)):
        actual = node.dtypes[port]
        if actual == dtypes.UNKNOWN:
            node.dtypes = (*node.dtypes[:port], wanted, *node.dtypes[port + 1 :])
        elif wanted not in (actual, dtypes.base(actual)) and node.registered:
            raise InvalidInput(
                f"its {what} {index} must be {dtypes.name(wanted)}, but "
                f"{quoted(Tensor(node, port).name)} is {dtypes.name(actual)}"
            )


def _malformed(node: Node, error: InvalidInput) -> InvalidInput:
    end = "" if str(error).endswith((".", "?")) else "."
    return InvalidInput(f"Node {node} is malformed: {error}{end}")


def _find(name: str, by_name: Mapping[str, Node]) -> Node:
    if name not in by_name:
        raise InvalidInput(
            f"it names {quoted(name)}, which does not exist." + suggestion(name, by_name)
        )
    return by_name[name]


def _named_outputs(node: Node, port: str) -> list[Tensor]:
    """`port` is `name:index`, or a bare name for a whole list."""
    if not node.registered and port not in node.ports:
        node.ports += (port,)
        node.dtypes += (dtypes.UNKNOWN,)
    name, _, index = port.partition(":")
    if f"{name}:0" in node.ports and _INDEX.fullmatch(index) and node.registered:
        # Searching for the port itself would be quadratic for a long list.
        position = node.ports.index(f"{name}:0") + int(index)
        return [Tensor(node, position)] if node.ports[position : position + 1] == (port,) else []
    return [
        Tensor(node, position)
        for position, each in enumerate(node.ports)
        if port in (each, each.partition(":")[0])
    ]


def _bound(value: bytes, bindings: Attrs) -> bytes:
    """Replaces the placeholders, such as `$T`, in an attribute of a generic function."""
    attr = protos.AttrValue.FromString(value)
    nested = [each for reference in attrs.functions_in(attr) for each in reference.attr.values()]
    for each in (attr, *nested):
        if (name := each.placeholder) in bindings:
            each.ParseFromString(bindings[name])
            # Such a call would escape the limits on nesting and on nodes.
            if any(attrs.functions_in(each)):
                raise InvalidInput(f"It is generic over a function, in {quoted(name)}.")
    return protos.serialize(attr)
