"""The store as the front process uses it: kept under its size, and each entry made only once."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from graphkiln.jobs.engine import Engine
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.single_flight import SingleFlight
from graphkiln.store.eviction import SizeBound
from graphkiln.store.store import Store


class Record(NamedTuple):
    value: bytes
    cached: bool


class Cache:
    def __init__(self, store: Store, max_bytes: int, engine: Engine, metrics: JobMetrics) -> None:
        self.store = store
        self._engine = engine
        self._lookups = metrics.cache_lookups
        self._bound = SizeBound(store.root, max_bytes)
        self._writing_since: list[float] = []
        self._flights: SingleFlight[Record] = SingleFlight()
        metrics.store_bytes.set_function(lambda: self._bound.size)

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Nothing used inside this block is evicted during it. At its end the store is trimmed."""
        started = time.time()
        written_before = self._bytes_written()
        self._writing_since.append(started)
        try:
            yield
            if self._bytes_written() != written_before:
                await self.trim()
        finally:
            self._writing_since.remove(started)

    async def trim(self) -> None:
        spare_since = min(self._writing_since, default=time.time())
        await asyncio.to_thread(self._bound.enforce, self._bytes_written(), spare_since)

    async def find_or_make(
        self,
        key: str,
        find: Callable[[], bytes | None],
        make: Callable[[], Awaitable[bytes]],
        counted_as: str | None = None,
    ) -> Record:
        def count(result: str) -> None:
            if counted_as is not None:
                self._lookups.labels(counted_as, result).inc()

        # The lookup is inside the flight, so that no one can miss just before the record lands.
        async def work() -> Record:
            if (found := await asyncio.to_thread(find)) is not None:
                count("hit")
                return Record(found, cached=True)
            count("miss")
            return Record(await make(), cached=False)

        if key in self._flights:
            count("shared")
        return await self._flights.run(key, work)

    def _bytes_written(self) -> int:
        return self.store.bytes_written + self._engine.bytes_written
