"""Looks a function up in a submitted library, or makes one of a graph's feeds and fetches."""

import re
from dataclasses import dataclass, field

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, NotFound, quoted, suggestion
from graphkiln.ir import attrs, kinds, limits, protos
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ir.library import FunctionLibrary
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.exporter import Exporter
from graphkiln.ir.serde.files import Input, read_input
from graphkiln.ir.serde.importer import split_tensor_name
from graphkiln.options import Options
from graphkiln.passes.prepare.select import Selection
from graphkiln.passes.unit import Unit
from graphkiln.rewrite import read_unit
from graphkiln.tf_bridge import definitions

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")


@dataclass(frozen=True)
class ExtractedFunction:
    name: str
    function: bytes
    library: bytes
    """The function and all that it needs."""
    feeds: list[str] = field(default_factory=list)
    fetches: list[str] = field(default_factory=list)


def extract_function(
    data: bytes, options: Options, name: str = "", limit: int = limits.MAX_BYTES
) -> ExtractedFunction:
    """`name` is what to call a subgraph's function."""
    request = read_input(data, options, limit)
    if request.function:
        if name:
            raise InvalidInput("Only a subgraph takes a name; a library's function keeps its own.")
        require_function(request)
        library = FunctionLibrary(request.graph_def.library, definitions.op_registry())
        needed = library.subset([request.function])
        return ExtractedFunction(
            request.function, protos.serialize(library[request.function]), protos.serialize(needed)
        )
    unit, selection = read_unit(request, options)
    library, name = unit.importer.library, name or "subgraph"
    if not _NAME.fullmatch(name):
        raise InvalidInput(f"The name {quoted(name)} is not letters, digits and underscores.")
    if name in library or name in library.registry:
        raise InvalidInput(
            f"The name {quoted(name)} is taken by an op or a function: give another."
        )
    function = _as_function(unit, selection, name)
    needed = library.subset(library.referenced_by(function.node_def))
    needed.function.append(function)
    return ExtractedFunction(
        name,
        protos.serialize(function),
        protos.serialize(needed),
        selection.feeds,
        selection.fetches,
    )


def require_function(request: Input) -> None:
    names = [each.signature.name for each in request.graph_def.library.function]
    if request.function not in names:
        held = f" It has: {', '.join(map(quoted, names[:10]))}." if names else ""
        raise NotFound(
            f"The library has no function {quoted(request.function)}."
            + (suggestion(request.function, names) or held)
        )


def _as_function(unit: Unit, selection: Selection, name: str) -> Message:
    graph, table = unit.graph, unit.inference.table
    by_name = {node.name: node for node in graph.nodes}

    def tensor(reference: str) -> Tensor:
        node, port = split_tensor_name(reference)
        return Tensor(by_name[node], port or 0)

    fed = [tensor(each) for each in selection.feeds]
    specs = [table.of(each).spec for each in fed]
    for source, spec in zip(fed, specs, strict=True):
        dtype = spec.tensor_dtype
        if dtype == dtypes.UNKNOWN:
            raise InvalidInput(f"The feed {quoted(source.name)} needs a spec.")
        shapes = attrs.encode("list(shape)", [() if spec.is_variable else spec.shape])
        graph.args.append(
            Node(source.node.name, kinds.ARG, attrs={"_output_shapes": shapes}, dtypes=(dtype,))
        )
    graph.nodes[:0] = graph.args
    graph.results = [tensor(each) for each in selection.fetches]
    graph.result_names = [each.node.name for each in graph.results]
    graph.effects = {each: by_name[each] for each in selection.kept}
    arg_of = dict(zip(fed, graph.args, strict=True))
    graph.rewire(
        {source: Tensor(arg) for source, arg in arg_of.items()},
        {t.node: arg for t, arg in arg_of.items() if t.node.op in kinds.PLACEHOLDERS},
    )
    # Before it is a function, which would keep every stateful node, needed or not.
    graph.kept, graph.feeds = [*(t.node for t in graph.results), *graph.effects.values()], {}
    graph.prune()
    graph.is_function, graph.name = True, name
    for node in graph.nodes[len(graph.args) :]:
        _check_movable(node, unit)
    function = Exporter().library(graph, 0).function[-1]
    for arg, spec in zip(function.signature.input_arg, specs, strict=True):
        if spec.is_variable:
            shape = protos.AttrValue.FromString(attrs.encode("shape", spec.shape)).shape
            arg.handle_data.add(dtype=spec.dtype, shape=shape)
    return function


def _check_movable(node: Node, unit: Unit) -> None:
    if not node.registered:
        raise InvalidInput(
            f"This TensorFlow does not define {node}, so a function cannot name its outputs."
        )
    if node.op in (kinds.ARG, "_Retval"):
        raise InvalidInput(f"{node} belongs to another function's signature.")
    taken = unit.importer.signature(node.op, node.attrs).input_dtypes
    if any(map(dtypes.is_ref, (*taken, *node.dtypes))):
        raise InvalidInput(
            f"{node} works on a reference variable, which a function cannot share with its "
            "caller. Feed the variable's value, or use a resource variable."
        )
