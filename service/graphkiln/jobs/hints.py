"""Remembers each hint's last executables, so that a job can load them while it still traces."""

import asyncio
import logging

from graphkiln.errors import KilnError
from graphkiln.jobs import records
from graphkiln.jobs.cache import Cache
from graphkiln_client.v1 import kiln_pb2

_log = logging.getLogger(__name__)


class Hints:
    """Writes behind the answer, so that a cache hit never waits for the disk."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._store = cache.store
        self._unwritten: dict[str, bytes] = {}
        self._writer: asyncio.Task[None] | None = None

    def remember(self, hint: str, compilation: kiln_pb2.Compilation) -> None:
        if not hint or compilation.state != "succeeded":
            return
        executables = [each for each in compilation.artifacts if each.kind == "executable"]
        self._unwritten[hint] = kiln_pb2.RecallResponse(artifacts=executables).SerializeToString()
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    async def recall(self, hint: str) -> kiln_pb2.RecallResponse:
        """Leaves out the executables that have been evicted."""
        unwritten = self._unwritten.get(hint)

        def read() -> kiln_pb2.RecallResponse:
            record = self._store.get_record(records.HINTS, hint) if unwritten is None else unwritten
            named = kiln_pb2.RecallResponse.FromString(record or b"").artifacts
            return kiln_pb2.RecallResponse(
                artifacts=[each for each in named if self._store.has_blob(each.digest)]
            )

        return await asyncio.to_thread(read)

    async def close(self) -> None:
        if self._writer is not None:
            await self._writer

    async def _write_all(self) -> None:
        while self._unwritten:
            batch = dict(self._unwritten)
            try:
                async with self._cache.writing():
                    await asyncio.to_thread(self._write, batch)
            except KilnError as error:
                _log.warning("Hints were not stored. %s", error)
            for hint, record in batch.items():
                if self._unwritten[hint] == record:
                    del self._unwritten[hint]

    def _write(self, batch: dict[str, bytes]) -> None:
        for hint, record in batch.items():
            if self._store.get_record(records.HINTS, hint) != record:
                self._store.put_record(records.HINTS, hint, record)
