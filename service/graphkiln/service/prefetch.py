"""Remembers each hint's last request, so that a job can load executables while it still traces."""

import asyncio
import logging
import time

from cachetools import LRUCache

from graphkiln.errors import KilnError
from graphkiln.service.cache import Cache
from graphkiln.store.digests import is_digest, key_of
from graphkiln.tasks import keys, records
from graphkiln_client.v1 import kiln_pb2

_MOST_REMEMBERED = 256

_log = logging.getLogger(__name__)


class Hints:
    """Writes behind the answer, so that a cache hit never waits for the store."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._uploads = cache.store.uploads
        self._results = cache.results
        self._unwritten: dict[str, str] = {}
        self._lately: LRUCache[str, tuple[str, int]] = LRUCache(_MOST_REMEMBERED)
        self._writer: asyncio.Task[None] | None = None

    def remember(self, hint: str, compilation: kiln_pb2.Compilation) -> None:
        if not hint or compilation.state != "succeeded":
            return
        # A thousand jobs that start together write it once a second.
        latest = compilation.id, int(time.monotonic())
        if self._lately.get(hint) == latest:
            return
        self._lately[hint] = latest
        self._unwritten[hint] = compilation.id
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    async def recall(self, hint: str) -> kiln_pb2.RecallResponse:
        """Leaves out the executables that have been evicted."""
        key = self._unwritten.get(hint) or await asyncio.to_thread(self._read, hint)
        result = await self._results.find(key) if is_digest(key) else None
        artifacts = result.compilation.artifacts if result else ()
        return kiln_pb2.RecallResponse(
            artifacts=[each for each in artifacts if each.kind in ("executable", "entry")],
            toolchain=keys.toolchain(),
        )

    async def close(self) -> None:
        if self._writer is not None:
            await self._writer

    async def _write_all(self) -> None:
        while self._unwritten:
            batch = dict(self._unwritten)
            try:
                async with self._cache.writing():
                    await asyncio.to_thread(self._uploads.map, self._write, batch.items())
            except KilnError as error:
                _log.warning("Hints were not stored. %s", error)
            for hint, key in batch.items():
                if self._unwritten[hint] == key:
                    del self._unwritten[hint]

    def _read(self, hint: str) -> str:
        return (self._uploads.get_record(records.HINTS, _key(hint)) or b"").decode(errors="replace")

    def _write(self, entry: tuple[str, str]) -> None:
        hint, key = entry
        if self._read(hint) != key:
            self._uploads.put_record(records.HINTS, _key(hint), key.encode())


def _key(hint: str) -> str:
    """TensorFlow keeps the first executable that it loads for a function, so none may be stale."""
    return key_of(hint=hint, build=keys.build_key())
