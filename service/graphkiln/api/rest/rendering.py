"""Remembers the JSON of recent answers, since making it takes longer than the rest of a hit."""

import asyncio

from google.protobuf.message import Message

from graphkiln.api.messages import as_json
from graphkiln.jobs.recent import Recent


class JsonRenderer:
    def __init__(self) -> None:
        self._recent: Recent[bytes] = Recent(256, 32 << 20)

    async def render(self, message: Message) -> bytes:
        serialized = message.SerializeToString(deterministic=True)
        key = message.DESCRIPTOR.full_name, serialized
        if (text := self._recent.get(key)) is None:
            text = (await asyncio.to_thread(as_json, message)).encode()
            self._recent.put(key, text, len(serialized) + len(text))
        return text
