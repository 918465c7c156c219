"""Cuts a GraphDef down to a request's feeds, fetches and kept nodes."""

from dataclasses import dataclass

from graphkiln import dtypes, specs
from graphkiln.errors import InvalidInput, listed, quoted, suggestion
from graphkiln.ir import attrs, kinds, limits
from graphkiln.ir.edits import drop_attrs
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.files import Input
from graphkiln.ir.serde.importer import Importer, split_tensor_name
from graphkiln.ir.serde.signature_defs import SignatureKeys, key_by_tensor
from graphkiln.specs import Spec


@dataclass
class Selection:
    """The names that a session may use, as the request resolved to them."""

    feeds: list[str]
    fetches: list[str]
    kept: list[str]


def select(graph: Graph, request: Input, importer: Importer) -> Selection:
    names = _Names(graph, request.keys, importer)
    for name, spec in request.feeds:
        tensor = names.tensor(name, "feed")
        earlier, spec = graph.feeds.get(tensor), _checked_spec(tensor, spec, graph)
        if earlier and spec and not specs.compatible(earlier.shape, spec.shape):
            raise InvalidInput(f"The feed {quoted(name)} is given twice: {earlier} and {spec}.")
        graph.feeds[tensor] = spec or earlier
    kept = [names.node(name.removeprefix("^"), "kept node") for name in request.keep]
    fetches = []
    for name in request.fetches:
        node = names.node(name.removeprefix("^"), "fetch")
        if name.startswith("^") or (name == node.name and node.registered and not node.dtypes):
            kept.append(node)
        else:
            fetches.append(names.tensor(name, "fetch"))
    if not request.fetches:
        sinks = _sinks(graph)
        fetches = [tensor for node in sinks if not node.stateful for tensor in node.outputs]
        kept += [node for node in sinks if node.stateful or not node.dtypes]
    graph.kept = list(dict.fromkeys([*(tensor.node for tensor in fetches), *kept]))
    graph.only_run = frozenset({node.name for node in kept} - {t.node.name for t in fetches})
    _make_placeholders(graph, fetches, kept, importer)
    graph.prune()
    required = list(graph.feeds)
    for node in graph.nodes:
        if node.op in kinds.PLACEHOLDERS and Tensor(node) not in graph.feeds:
            graph.feeds[Tensor(node)] = None
            required += [] if node.inputs else [Tensor(node)]
    return Selection(
        [tensor.name for tensor in required],
        [tensor.name for tensor in dict.fromkeys(fetches)],
        [node.name for node in dict.fromkeys(kept)],
    )


class _Names:
    """Finds what a request names, and says what the graph has if it finds nothing."""

    def __init__(self, graph: Graph, keys: SignatureKeys, importer: Importer) -> None:
        self._graph, self._keys, self._importer = graph, keys, importer
        self._by_name = {node.name: node for node in graph.nodes}

    def node(self, name: str, role: str) -> Node:
        node_name, _ = split_tensor_name(name)
        if node_name not in self._by_name:
            keys = self._keys.inputs if role == "feed" else self._keys.outputs
            raise InvalidInput(
                f"The {role} {quoted(name)} names no node of the graph."
                + suggestion(node_name, dict.fromkeys([*keys, *self._by_name]))
                + (self._inputs() if role == "feed" else self._outputs())
            )
        return self._by_name[node_name]

    def tensor(self, name: str, role: str) -> Tensor:
        node, port = self.node(name, role), split_tensor_name(name)[1] or 0
        if not node.registered:
            self._importer.declare_output(node, port)
        if port >= len(node.dtypes):
            raise InvalidInput(
                f"The {role} {quoted(name)} does not exist: {node} has {len(node.dtypes)} outputs."
            )
        return Tensor(node, port)

    def _inputs(self) -> str:
        fed = [node for node in self._graph.nodes if node.op in kinds.PLACEHOLDERS]
        fed.sort(key=lambda node: bool(node.inputs))
        names = _with_keys(key_by_tensor(self._keys.inputs), [Tensor(node).name for node in fed])
        return f" Its inputs are {names}." if names else " It has no placeholders."

    def _outputs(self) -> str:
        keys = key_by_tensor(self._keys.outputs)
        sinks = [] if keys else _sinks(self._graph)
        sinks.sort(key=lambda node: node.stateful or not node.dtypes)
        names = _with_keys(keys, [Tensor(n).name if n.dtypes else n.name for n in sinks])
        return f" Its outputs are {names}." if names else ""


def _with_keys(keys: dict[str, str], others: list[str]) -> str:
    return listed(
        quoted(name) + (f" (key {quoted(keys[name])})" if name in keys else "")
        for name in dict.fromkeys([*keys, *others])
    )


def _checked_spec(tensor: Tensor, spec: Spec | None, graph: Graph) -> Spec | None:
    if spec is None:
        return None
    limits.check_shape(spec.shape, f"The feed {quoted(tensor.name)}")
    dtype = spec.tensor_dtype
    if dtypes.base(tensor.dtype) not in (dtype, dtypes.UNKNOWN):
        raise InvalidInput(
            f"The feed {quoted(tensor.name)} is {dtypes.name(dtypes.base(tensor.dtype))}, "
            f"not {dtypes.name(dtype)}."
        )
    if tensor.node.op not in kinds.PLACEHOLDERS or spec.is_variable:
        return spec
    declared = Spec(dtype, tensor.node.attr("shape"))
    if declared.shape == () and graph.legacy_shapes:
        return spec
    if not specs.compatible(declared.shape, spec.shape):
        raise InvalidInput(f"The feed {quoted(tensor.name)} is declared {declared}, not {spec}.")
    return Spec(dtype, specs.narrowed(declared.shape, spec.shape))


def _sinks(graph: Graph) -> list[Node]:
    used = {tensor.node for node in graph.nodes for tensor in node.inputs}
    used.update(control for node in graph.nodes for control in node.controls)
    return [node for node in graph.nodes if node not in used]


def _make_placeholders(
    graph: Graph, fetches: list[Tensor], kept: list[Node], importer: Importer
) -> None:
    """Turns each fed node into a Placeholder, unless something else needs it to run."""
    running = {*kept, *(control for node in graph.nodes for control in node.controls)}
    running.update(t.node for t in fetches if t not in graph.feeds)
    running.update(t.node for node in graph.nodes for t in node.inputs if t not in graph.feeds)
    for tensor, spec in graph.feeds.items():
        node = tensor.node
        shape = spec.shape if spec and not spec.is_variable else None
        if node.op in kinds.PLACEHOLDERS:
            if shape is not None:
                node.attrs = {**node.attrs, "shape": attrs.encode("shape", shape)}
                drop_attrs(node, "_output_shapes")
            continue
        dtype = tensor.dtype or (spec.dtype if spec else dtypes.UNKNOWN)
        alone = not any(other in graph.feeds for other in node.outputs[1:])
        if node not in running and alone and dtype and not dtypes.is_ref(dtype):
            declared = {"dtype": attrs.encode("type", dtype), "shape": attrs.encode("shape", shape)}
            node.become(importer.node(node.name, "Placeholder", declared))
            node.controls = []
