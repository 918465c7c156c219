"""Parses binary, text or JSON as one of the input formats."""

import io
import re
from collections.abc import Iterable
from typing import NamedTuple

from google.protobuf import json_format, text_format, unknown_fields
from google.protobuf.message import DecodeError

from graphkiln.errors import InvalidInput
from graphkiln.ir import protos
from graphkiln.ir.protos import Message
from graphkiln.ir.serde import foreign
from graphkiln_client._shared.wording import printable

_MESSAGES = {
    "graph_def": protos.GraphDef,
    "saved_model": protos.SavedModel,
    "meta_graph": protos.MetaGraphDef,
    "function_def": protos.FunctionDef,
    "function_library": protos.FunctionDefLibrary,
}
_USUAL = "graph_def"
_MAX_MESSAGE_DEPTH = 100
_LONGEST_PARSER_MESSAGE = 300
_COMMENT = r"(?://|#)[^\n]*+|/\*.*?\*/"
_SPACE = rf"(?:\s|{_COMMENT})*+"
_JSON_START = re.compile(rf"{_SPACE}\{{", re.DOTALL)
# What is left open is passed over whole, so that no text is scanned twice, and JSON refuses it.
_JSON_PARTS = re.compile(rf'"(?:[^"\\]++|\\.)*+"?|({_COMMENT}|,(?={_SPACE}[]}}]))|/\*.*', re.DOTALL)
_FIRST_FIELD = re.compile(rf'{_SPACE}\{{?{_SPACE}"?(\w+)', re.DOTALL)
_FIRST_FIELD_BYTES = 1 << 16
_COMMENT_WITH_A_MESSAGE = re.compile(
    r"""(?:[^"'#]++|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')*+#[^{<]*+[{<]"""
)


class Parsed(NamedTuple):
    input_format: str
    message: Message


class _Unreadable(InvalidInput):
    """The bytes are not of the format that was tried."""


def parse(data: bytes, input_format: str = "") -> Parsed:
    """With no format given, it is a GraphDef if it can be, or else the one format that it fits."""
    if not data.strip():
        raise InvalidInput("The input is empty.")
    first = input_format or _USUAL
    found, errors = [], {}
    for each in dict.fromkeys((first, *_MESSAGES)):
        try:
            found.append(Parsed(each, _parse_as(data, each)))
        except _Unreadable as error:
            errors[each] = str(error)
        if first not in errors:
            return found[0]
    if len(found) == 1 and not input_format:
        return found[0]
    if found:
        others = " or ".join(each.input_format for each in found)
        raise InvalidInput(
            f"The input is not a {first}, but it reads as a {others}: "
            f"set the input format to {others}."
        )
    foreign.refuse_known(data)
    if meant := _format_by_first_field(data):
        raise InvalidInput(errors[input_format or meant])
    raise InvalidInput(f"{errors[first].removesuffix('.')}. It is of no other input format either.")


def _format_by_first_field(data: bytes) -> str:
    """Whose error helps with a text that has a mistake in it. No two formats share a field."""
    start = _FIRST_FIELD.match(data[:_FIRST_FIELD_BYTES].decode("utf-8-sig", "replace"))
    for name, message_class in _MESSAGES.items():
        fields = message_class.DESCRIPTOR.fields
        if start and any(start[1] in (each.name, each.json_name) for each in fields):
            return name
    return ""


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
        raise _Unreadable(not_text) from None
    is_json = _JSON_START.match(text)
    reader, text = (json_format, _as_strict_json(text)) if is_json else (text_format, text)
    try:
        parsed = reader.Parse(text, message_class(), max_recursion_depth=_MAX_MESSAGE_DEPTH)
        # Text may nest deeper than TensorFlow's binary reader allows.
        message = message_class.FromString(parsed.SerializeToString())
    except (json_format.ParseError, text_format.ParseError, DecodeError, RecursionError) as error:
        if "\0" in text:
            raise _Unreadable(not_text) from None
        tried = "read as JSON" if is_json else f"read as binary {cause}; read as text"
        raise _Unreadable(f"{what}: {tried}: {_one_line(error)}") from None
    if not _holds_a_program(message, input_format):
        raise _Unreadable(f"{what}: it holds no named node or function.")
    # At the top level, all that a comment could swallow of a program is in braces or brackets.
    if not is_json and "\n" not in text and _COMMENT_WITH_A_MESSAGE.match(text):
        raise InvalidInput(
            "The input is one line, whose # comment hides what may be the rest of the graph. "
            "If that is meant, end the line with a line break."
        )
    return message


def _one_line(error: Exception) -> str:
    """A parser may quote a whole line between the place, which comes first, and the cause."""
    text, half = " ".join(str(error).split()), _LONGEST_PARSER_MESSAGE // 2
    return printable(text if len(text) <= 2 * half else f"{text[:half]} ... {text[-half:]}")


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
