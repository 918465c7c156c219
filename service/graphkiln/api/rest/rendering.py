"""Remembers the JSON of recent answers, since making it takes longer than the rest of a hit."""

import asyncio

from cachetools import LRUCache
from google.protobuf.message import Message

from graphkiln.service.messages import as_json

_MOST_BYTES = 32 << 20


def _weight(text: bytes) -> int:
    """With its key, which is smaller. Small ones count for more, which bounds their number."""
    return max(2 * len(text), _MOST_BYTES // 256)


class JsonRenderer:
    def __init__(self) -> None:
        self._recent: LRUCache[tuple[str, bytes], bytes] = LRUCache(_MOST_BYTES, _weight)

    async def render(self, message: Message) -> bytes:
        serialized = message.SerializeToString(deterministic=True)
        key = message.DESCRIPTOR.full_name, serialized
        if (text := self._recent.get(key)) is None:
            text = (await asyncio.to_thread(as_json, message)).encode()
            if _weight(text) <= _MOST_BYTES:
                self._recent[key] = text
        return text
