"""From a file's bytes to a GraphDef and the names that the request is about."""

from dataclasses import dataclass, field, replace

from google.protobuf import text_format

from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs, limits, protos
from graphkiln.ir.protos import Message
from graphkiln.ir.serde import calls
from graphkiln.ir.serde.meta_graphs import collected_nodes, init_nodes
from graphkiln.ir.serde.signature_defs import (
    SignatureKeys,
    chosen_signatures,
    tensors_of,
    with_port,
)
from graphkiln.ir.serde.uploads import read_upload
from graphkiln.options import Options
from graphkiln.specs import Spec


@dataclass
class Input:
    """A parsed request. For a function, the GraphDef has only the library and the debug info."""

    graph_def: Message
    function: str = ""
    feeds: list[tuple[str, Spec | None]] = field(default_factory=list)
    fetches: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    meta_graph: Message | None = None
    input_format: str = "graph_def"
    signatures: list[str] = field(default_factory=list)
    """Those whose tensors are among the feeds and the fetches."""
    keys: SignatureKeys = field(default_factory=SignatureKeys)


def read_input(data: bytes, options: Options, limit: int = limits.MAX_BYTES) -> Input:
    """`limit` is on the bytes that a packed file may expand to."""
    input_format, message = read_upload(data, options.input_format, limit)
    options = replace(options, input_format=input_format)  # which checks that they suit it
    meta_graph = None
    if input_format == "function_def":
        graph_def = protos.GraphDef(library=protos.FunctionDefLibrary(function=[message]))
    elif input_format == "function_library":
        graph_def = protos.GraphDef(library=message)
    elif input_format == "graph_def":
        graph_def = message
    else:
        is_model = input_format == "saved_model"
        meta_graph = _serving_graph(message, options.signature) if is_model else message
        graph_def = meta_graph.graph_def
    found = Input(graph_def, input_format=input_format)
    if options.wants_function:
        found.function = options.function or _outermost_function(graph_def.library)
        return found
    if not graph_def.node:
        raise InvalidInput("The graph has no nodes. Name the function to take from its library.")
    found.feeds, found.meta_graph = options.feed_specs(), meta_graph
    found.fetches = [name.strip() for name in options.fetches]
    found.keep = [name.strip() for name in options.keep]
    if meta_graph is not None:
        chosen = chosen_signatures(meta_graph, options.signature)
        found.keys = keys = SignatureKeys.of(meta_graph, chosen)
        found.feeds = [(keys.feed(name), spec) for name, spec in found.feeds]
        found.fetches = [tensor for name in found.fetches for tensor in keys.fetches(name)]
        if options.signature or (input_format == "saved_model" and not options.fetches):
            _add_signatures(found, meta_graph, chosen)
    return found


def graph_as_text(graph: bytes) -> str:
    return text_format.MessageToString(protos.GraphDef.FromString(graph))


def _outermost_function(library: Message) -> str:
    names = [function.signature.name for function in library.function]
    called = set()
    for function in library.function:
        called |= set(calls.names_in(function.node_def)) - {function.signature.name}
    outermost = [name for name in names if name not in called] or names[:1]
    if len(outermost) > 1:
        raise InvalidInput(
            f"The library has {len(outermost)} functions that no other calls, such as "
            f"{', '.join(map(quoted, outermost[:5]))}. Name the one to compile."
        )
    return str(outermost[0])


def _serving_graph(model: Message, signature: str) -> Message:
    def preference(graph: Message) -> tuple[bool, bool]:
        return signature in graph.signature_def, "serve" in graph.meta_info_def.tags

    return max(model.meta_graphs, key=preference)


def _add_signatures(found: Input, meta_graph: Message, names: list[str]) -> None:
    """Adds their tensors, and the nodes that a loader runs before them."""
    found.signatures = names
    for signature in (meta_graph.signature_def[name] for name in names):
        given = [
            (info.name, Spec(info.dtype, attrs.shape_from_proto(info.tensor_shape)))
            for _, info in tensors_of(signature.inputs)
        ]
        named = {with_port(feed) for feed, _ in found.feeds}
        # Hand-written signatures often leave the shape out, which reads as a scalar.
        found.feeds += [(feed, s if s.shape else None) for feed, s in given if feed not in named]
        found.fetches += [info.name for _, info in tensors_of(signature.outputs)]
    found.keep += init_nodes(meta_graph) + collected_nodes(meta_graph, "table_initializer")
    if meta_graph.saver_def.restore_op_name:
        found.keep.append(meta_graph.saver_def.restore_op_name)
