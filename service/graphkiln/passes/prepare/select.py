"""Cuts a GraphDef down to a request's feeds, fetches and kept nodes."""

from dataclasses import dataclass

from graphkiln import dtypes, specs
from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln.ir import attrs, kinds, limits
from graphkiln.ir.edits import drop_attrs
from graphkiln.ir.graph import Graph, Node, Tensor
from graphkiln.ir.serde.files import Input
from graphkiln.ir.serde.importer import Importer, split_tensor_name
from graphkiln.specs import Spec


@dataclass
class Selection:
    """The names that a session may use, as the request resolved to them."""

    feeds: list[str]
    fetches: list[str]
    kept: list[str]


def select(graph: Graph, request: Input, importer: Importer) -> Selection:
    by_name = {node.name: node for node in graph.nodes}
    for name, spec in request.feeds:
        tensor = _tensor(name, "feed", by_name, importer)
        earlier, spec = graph.feeds.get(tensor), _checked_spec(tensor, spec, graph)
        if earlier and spec and not specs.compatible(earlier.shape, spec.shape):
            raise InvalidInput(f"The feed {quoted(name)} is given twice: {earlier} and {spec}.")
        graph.feeds[tensor] = spec or earlier
    kept = [_node(name.removeprefix("^"), "kept node", by_name) for name in request.keep]
    fetches = []
    for name in request.fetches:
        node = _node(name.removeprefix("^"), "fetch", by_name)
        if name.startswith("^") or (name == node.name and node.registered and not node.dtypes):
            kept.append(node)
        else:
            fetches.append(_tensor(name, "fetch", by_name, importer))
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


def _node(name: str, role: str, by_name: dict[str, Node]) -> Node:
    node_name, _ = split_tensor_name(name)
    if node_name not in by_name:
        raise InvalidInput(
            f"The {role} {quoted(name)} names no node of the graph."
            + suggestion(node_name, by_name)
        )
    return by_name[node_name]


def _tensor(name: str, role: str, by_name: dict[str, Node], importer: Importer) -> Tensor:
    node, port = _node(name, role, by_name), split_tensor_name(name)[1] or 0
    if not node.registered:
        importer.declare_output(node, port)
    if port >= len(node.dtypes):
        raise InvalidInput(
            f"The {role} {quoted(name)} does not exist: {node} has {len(node.dtypes)} outputs."
        )
    return Tensor(node, port)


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
