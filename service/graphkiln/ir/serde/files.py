"""From a file's bytes to a GraphDef and the names that the request is about."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from google.protobuf import json_format, text_format, unknown_fields
from google.protobuf.message import DecodeError

from graphkiln.errors import InvalidInput, quoted, suggestion
from graphkiln.ir import attrs, protos
from graphkiln.ir.protos import Message
from graphkiln.ir.serde import calls
from graphkiln.ir.serde.meta_graphs import collected_nodes, init_nodes, offered_signatures
from graphkiln.options import Options
from graphkiln.specs import Spec

_MESSAGES = {
    "saved_model": protos.SavedModel,
    "meta_graph": protos.MetaGraphDef,
    "graph_def": protos.GraphDef,
    "function_def": protos.FunctionDef,
    "function_library": protos.FunctionDefLibrary,
}
_MAX_MESSAGE_DEPTH = 100
_LONGEST_PARSER_MESSAGE = 300
_COMMENT = r"(?://|#)[^\n]*+|/\*.*?\*/"
_SPACE = rf"(?:\s|{_COMMENT})*+"
_JSON_START = re.compile(rf"{_SPACE}\{{", re.DOTALL)
# What is left open is passed over whole, so that no text is scanned twice, and JSON refuses it.
_JSON_PARTS = re.compile(rf'"(?:[^"\\]++|\\.)*+"?|({_COMMENT}|,(?={_SPACE}[]}}]))|/\*.*', re.DOTALL)


@dataclass
class Input:
    """A parsed request. For a function, the GraphDef has only the library and the debug info."""

    graph_def: Message
    function: str = ""
    feeds: list[tuple[str, Spec | None]] = field(default_factory=list)
    fetches: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    meta_graph: Message | None = None


def read_input(data: bytes, options: Options) -> Input:
    message = parse(data, options.input_format)
    meta_graph = None
    if options.input_format == "function_def":
        graph_def = protos.GraphDef(library=protos.FunctionDefLibrary(function=[message]))
    elif options.input_format == "function_library":
        graph_def = protos.GraphDef(library=message)
    elif options.input_format == "graph_def":
        graph_def = message
    else:
        is_model = options.input_format == "saved_model"
        meta_graph = _serving_graph(message, options.signature) if is_model else message
        graph_def = meta_graph.graph_def
    if options.wants_function:
        return Input(graph_def, options.function or _outermost_function(graph_def.library))
    if not graph_def.node:
        raise InvalidInput("The graph has no nodes. To compile one of its functions, name it.")
    found = Input(
        graph_def, "", options.feed_specs(), list(options.fetches), list(options.keep), meta_graph
    )
    if options.signature or (options.input_format == "saved_model" and not options.fetches):
        _add_signature(found, meta_graph, options.signature)
    return found


def graph_as_text(graph: bytes) -> str:
    return text_format.MessageToString(protos.GraphDef.FromString(graph))


def parse(data: bytes, input_format: str) -> Message:
    if not data.strip():
        raise InvalidInput("The input is empty.")
    try:
        return _parse_as(data, input_format)
    except InvalidInput as error:
        for other in (each for each in _MESSAGES if each != input_format):
            try:
                _parse_as(data, other)
            except InvalidInput:
                continue
            raise InvalidInput(
                f"The input is not a {input_format}, but it reads as a {other}: "
                f"set the input format to {other}."
            ) from error
        raise


def _parse_as(data: bytes, input_format: str) -> Message:
    message_class = _MESSAGES[input_format]
    what = f"The input is not a {message_class.DESCRIPTOR.name}"
    try:
        message = message_class.FromString(data)
        if _holds_a_program(message, input_format):
            return message
        cause = "it holds other fields"
    except DecodeError:
        cause = "it is truncated, corrupt, nested too deeply or something else"
    not_text = (
        f"{what}: read as binary {cause}, and it is not UTF-8 text. If it is text in another "
        "encoding, such as the UTF-16 of PowerShell's `>`, save it as UTF-8."
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InvalidInput(not_text) from None
    is_json = _JSON_START.match(text)
    reader, text = (json_format, _as_strict_json(text)) if is_json else (text_format, text)
    try:
        parsed = reader.Parse(text, message_class(), max_recursion_depth=_MAX_MESSAGE_DEPTH)
        # Text may nest deeper than TensorFlow's binary reader allows.
        message = message_class.FromString(parsed.SerializeToString())
    except (json_format.ParseError, text_format.ParseError, DecodeError, RecursionError) as error:
        if "\0" in text:
            raise InvalidInput(not_text) from None
        detail = ascii(str(error)[:_LONGEST_PARSER_MESSAGE])[1:-1]
        tried = "read as JSON" if is_json else f"read as binary {cause}; read as text"
        raise InvalidInput(f"{what}: {tried}: {detail}") from None
    if not _holds_a_program(message, input_format):
        raise InvalidInput(f"{what}: it holds no named node or function.")
    return message


def _as_strict_json(json_text: str) -> str:
    """Blanks out comments and trailing commas, so that an error keeps its line and column."""
    return _JSON_PARTS.sub(
        lambda part: re.sub(".", " ", part[1]) if part[1] else part[0], json_text
    )


def _holds_a_program(message: Message, input_format: str) -> bool:
    """Bytes of one format often parse as another, so parsing alone proves little."""
    if input_format == "saved_model":
        graphs = message.meta_graphs
        return bool(graphs) and all(_holds_a_program(each, "meta_graph") for each in graphs)
    if input_format == "meta_graph":
        return _holds_a_program(message.graph_def, "graph_def")
    if input_format == "function_def":
        signature = message.signature
        declared = signature.output_arg or signature.control_output or message.node_def
        named = _is_name(signature.name) and all(_is_name(a.name) for a in signature.output_arg)
        return bool(declared) and named and (not message.node_def or _are_nodes(message.node_def))
    if input_format == "function_library":
        return any(_holds_a_program(each, "function_def") for each in message.function)
    if message.node:
        return _are_nodes(message.node)
    return _holds_a_program(message.library, "function_library")


def _are_nodes(nodes: Iterable[Message]) -> bool:
    return any(
        _is_name(node.name) and _is_name(node.op) and not len(unknown_fields.UnknownFieldSet(node))
        for node in nodes
    )


def _is_name(text: str) -> bool:
    return bool(text) and text.isprintable()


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


def _add_signature(found: Input, meta_graph: Message, name: str) -> None:
    """Adds a signature's tensors, and the nodes that a loader runs before it."""
    signatures = meta_graph.signature_def
    offered = offered_signatures(meta_graph)
    if name and name not in offered:
        raise InvalidInput(
            f"The model has no signature {quoted(name)}."
            + (suggestion(name, offered) or f" It has: {', '.join(map(quoted, offered[:10]))}.")
        )
    default = ["serving_default"] if "serving_default" in offered else offered
    for signature in (signatures[key] for key in ([name] if name else default)):
        given = [
            (info.name, Spec(info.dtype, attrs.shape_from_proto(info.tensor_shape)))
            for info in _dense_tensors(signature.inputs)
        ]
        named = {feed if ":" in feed else f"{feed}:0" for feed, _ in found.feeds}
        # Hand-written signatures often leave the shape out, which reads as a scalar.
        found.feeds += [(feed, s if s.shape else None) for feed, s in given if feed not in named]
        found.fetches += [info.name for info in _dense_tensors(signature.outputs)]
    found.keep += init_nodes(meta_graph) + collected_nodes(meta_graph, "table_initializer")
    if meta_graph.saver_def.restore_op_name:
        found.keep.append(meta_graph.saver_def.restore_op_name)


def _dense_tensors(infos: Message) -> list[Message]:
    dense = []
    pending = [infos[key] for key in sorted(infos)]
    while pending:
        info = pending.pop(0)
        sparse = info.coo_sparse
        parts = (sparse.indices_tensor_name, sparse.values_tensor_name)
        if info.HasField("coo_sparse"):
            dense += [type(info)(name=part) for part in (*parts, sparse.dense_shape_tensor_name)]
        elif info.name:
            dense.append(info)
        pending += info.composite_tensor.components
    return dense
