"""Checks a request's stack traces. In a worker, bad ones would fail all who share the work."""

import asyncio

from google.protobuf.message import DecodeError

from graphkiln.errors import InvalidInput
from graphkiln.ir import protos

_MOST_BYTES_WITHOUT_A_THREAD = 64 << 10


async def check_debug_info(debug_info: bytes) -> None:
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
