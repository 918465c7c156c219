"""What is checked of a request before any worker sees it: its size, and its stack traces."""

import asyncio

from google.protobuf.message import DecodeError, Message

from graphkiln.errors import InvalidInput, TooLarge
from graphkiln.ir import protos
from graphkiln.options import check_choice
from graphkiln_client._shared.choices import BACKGROUND, FOREGROUND

MAX_MESSAGE_BYTES = 64 << 20
"""The limit on a request that is held in memory whole; a blob is streamed to disk."""
MAX_HEAD_BYTES = 64 << 10
"""For a REST request's path, query and headers together."""
_MOST_VALUES = 100_000
_MOST_VALUES_BY_FIELD = {"passes": 256, "targets": 64}


def check_size(size: int, limit: int, what: str = "input") -> None:
    if size > limit:
        raise TooLarge(f"The {what} is larger than the limit of {limit:,} bytes.")


def check_counts(message: Message) -> int:
    """Bounds the values in lists, each of which costs the front end time. Returns their number."""
    total = 0
    for field, value in message.ListFields():
        values = value if field.is_repeated else [value]
        total += len(values)
        if len(values) > (most := _MOST_VALUES_BY_FIELD.get(field.name, _MOST_VALUES)):
            raise TooLarge(f"`{field.name}` has more than the limit of {most:,} values.")
        is_nested = field.message_type and not field.message_type.GetOptions().map_entry
        for inner in values if is_nested else ():
            total += check_counts(inner)
            _check_total(total)
    _check_total(total)
    return total


def _check_total(total: int) -> None:
    if total > 4 * _MOST_VALUES:
        raise TooLarge(f"The request has more than the limit of {4 * _MOST_VALUES:,} values.")


_MOST_BYTES_WITHOUT_A_THREAD = 64 << 10


async def check_debug_info(debug_info: bytes) -> None:
    """In a worker, bad stack traces would fail all who share the work."""
    if len(debug_info) > _MOST_BYTES_WITHOUT_A_THREAD:
        await asyncio.to_thread(_check, debug_info)
    elif debug_info:
        _check(debug_info)


def _check(debug_info: bytes) -> None:
    parsed = protos.GraphDef().debug_info
    try:
        parsed.ParseFromString(debug_info)
    except DecodeError:
        raise InvalidInput("`debug_info` is not a serialized GraphDebugInfo.") from None
    frames = [*parsed.frames_by_id.values()]
    frames += (frame for trace in parsed.traces.values() for frame in trace.file_line_cols)
    texts = [*parsed.files, *(text for frame in frames for text in (frame.func, frame.code))]
    # A proto2 string that is not UTF-8 parses, and reads as bytes.
    if any(isinstance(text, bytes) for text in texts):
        raise InvalidInput("`debug_info` holds text that is not UTF-8.")


def is_foreground(priority: str, by_default: bool) -> bool:
    """Takes a call's priority header, which may be empty."""
    if priority:
        check_choice("priority", priority, (FOREGROUND, BACKGROUND))
    return priority == FOREGROUND if priority else by_default
