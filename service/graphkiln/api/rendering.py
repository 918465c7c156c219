"""Remembers the JSON of recent answers, since making it takes longer than the rest of a hit."""

import asyncio
from collections import OrderedDict

from google.protobuf.message import Message

from graphkiln.api.messages import as_json

_MOST_BYTES = 32 << 20


class JsonRenderer:
    def __init__(self) -> None:
        self._recent: OrderedDict[tuple[type[Message], bytes], bytes] = OrderedDict()
        self._size = 0

    async def render(self, message: Message) -> bytes:
        key = type(message), message.SerializeToString(deterministic=True)
        if key in self._recent:
            self._recent.move_to_end(key)
            return self._recent[key]
        text = (await asyncio.to_thread(as_json, message)).encode()
        if key not in self._recent:
            self._recent[key] = text
            self._size += len(key[1]) + len(text)
        while self._size > _MOST_BYTES:
            (_, serialized), oldest = self._recent.popitem(last=False)
            self._size -= len(serialized) + len(oldest)
        return text
