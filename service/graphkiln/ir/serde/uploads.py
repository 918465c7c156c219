"""From a file as it was sent, packed or not, to the message in it."""

from google.protobuf.message import DecodeError

from graphkiln.errors import InvalidInput
from graphkiln.ir import limits
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.archives import Archive, packing_of, shown, unpack
from graphkiln.ir.serde.foreign import ForeignFile
from graphkiln.ir.serde.formats import Parsed, parse
from graphkiln.ir.serde.members import TRACES_FILE, graph_member

_STRIPPED_BY_CURL = (b"\n", b"\r", b"\0")


def read_upload(data: bytes, input_format: str = "", limit: int = limits.MAX_BYTES) -> Parsed:
    """`limit` is on the bytes that it may expand to."""
    try:
        return _read(data, input_format, limit)
    except InvalidInput as error:
        is_whole = not data or any(each in data for each in _STRIPPED_BY_CURL)
        if is_whole or isinstance(error, ForeignFile):
            raise
        raise InvalidInput(
            f"{str(error).removesuffix('.')}. It has no line breaks: `curl -d` strips them, so "
            "send a file with `curl --data-binary @FILE`."
        ) from None


def add_traces(model: Message, traces: bytes, file_name: str) -> None:
    """Puts the stack traces that TensorFlow saves beside a SavedModel into it."""
    try:
        for meta_graph in model.meta_graphs:
            meta_graph.graph_def.debug_info.MergeFromString(traces)
    except DecodeError:
        raise InvalidInput(f"{file_name} is not a GraphDebugInfo.") from None


def _read(data: bytes, input_format: str, limit: int) -> Parsed:
    packing, unpacked = packing_of(data), unpack(data, limit)
    if isinstance(unpacked, Archive):
        return _read_member(unpacked, input_format)
    if packing:
        return _parse_inside(f"the {packing} file", unpacked, input_format)
    return parse(data, input_format)


def _read_member(archive: Archive, input_format: str) -> Parsed:
    name = graph_member(archive)
    parsed = _parse_inside(f"{shown(name)} of the {archive.kind}", archive.read(name), input_format)
    traces = (*name[:-1], *TRACES_FILE)
    if parsed.input_format == "saved_model" and traces in archive.members:
        archive.budget.check(archive.members[name].size + archive.members[traces].size)
        add_traces(parsed.message, archive.read(traces), shown(traces))
    return parsed


def _parse_inside(place: str, data: bytes, input_format: str) -> Parsed:
    try:
        return parse(data, input_format)
    except InvalidInput as error:
        raise InvalidInput(f"In {place}: {error}") from None
