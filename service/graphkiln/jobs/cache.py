"""The store as a front end uses it: kept under its size, and each entry made only once."""

import asyncio
import contextlib
import copy
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import IO, TYPE_CHECKING, NamedTuple, Self

from graphkiln.errors import KilnError, NotFound
from graphkiln.jobs.admission import one_request
from graphkiln.jobs.engine import Engine, for_tenant
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.recent import Recent
from graphkiln.jobs.single_flight import SingleFlight
from graphkiln.jobs.trimmer import Trimmer
from graphkiln.store.store import Store, missing_blob, reporting_io_errors

if TYPE_CHECKING:
    from graphkiln.jobs.results import Result

_MOST_RECENT_ITEMS = 256
_MOST_RECENT_BYTES = 32 << 20
_LARGEST_REMEMBERED_UPLOAD = 4 << 20


class Record(NamedTuple):
    value: bytes
    cached: bool


class Cache:
    def __init__(
        self,
        store: Store,
        max_bytes: int,
        engine: Engine,
        metrics: JobMetrics,
        *,
        in_fleet: bool = False,
    ) -> None:
        """In a fleet, it is the workers who keep the store under its size."""
        store.on_damage = metrics.corrupt_entries.inc
        self.store = store
        self.engine = engine
        self.metrics = metrics
        self.in_fleet = in_fleet
        self.tenant = ""
        self.results: Recent[Result] = Recent(_MOST_RECENT_ITEMS, _MOST_RECENT_BYTES)
        """By tenant and request key."""
        self._uploads: Recent[bytes] = Recent(_MOST_RECENT_ITEMS, _MOST_RECENT_BYTES)
        self._trimmer = Trimmer(store, max_bytes, engine, metrics)
        self._flights: SingleFlight[Record] = SingleFlight()

    def for_tenant(self, name: str) -> Self:
        """Shares the bounds on size and memory, and no entry."""
        view = copy.copy(self)
        view.tenant = name
        view.store = self.store.for_tenant(name)
        view.engine = for_tenant(self.engine, name)
        view._flights = SingleFlight()
        return view

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Nothing used inside this block is evicted during it. At its end the store is trimmed."""
        started = time.time()
        written_before = self._trimmer.bytes_written
        self._trimmer.writing_since.append(started)
        try:
            yield
            if self._trimmer.bytes_written != written_before:
                await self.trim()
        except KilnError:
            # The disk may be full.
            await self.trim()
            raise
        finally:
            self._trimmer.writing_since.remove(started)

    @contextlib.asynccontextmanager
    async def answering(self) -> AsyncIterator[None]:
        """`writing`, for the tasks of one request: a full queue refuses only the first."""
        with one_request():
            async with self.writing():
                yield

    async def trim(self) -> None:
        if not self.in_fleet:
            await self._trimmer.trim()

    async def upload(self, digest: str, file: IO[bytes], inline: bool = False) -> None:
        """Stores a file that is open at its end.

        One that is `inline` is for this call alone. If it keeps coming, it is held in memory, and
        `require_input` stores it when a worker needs it.
        """
        if inline and self._uploads.get((self.tenant, digest)) is not None:
            return

        def store() -> bytes | None:
            with reporting_io_errors():
                size = file.tell()
                was_new = self.store.uploads.put_blob_file(digest, file)
                if was_new or not inline or size > _LARGEST_REMEMBERED_UPLOAD:
                    return None
                file.seek(0)
                return file.read()

        async with self.writing():
            if content := await asyncio.to_thread(store):
                self._uploads.put((self.tenant, digest), content, len(content))

    async def require_input(self, digest: str) -> None:
        if (content := self._uploads.get((self.tenant, digest))) is not None:
            await asyncio.to_thread(self.store.uploads.put_blob, content)
        elif not await asyncio.to_thread(self.store.has_input, digest):
            raise missing_blob(digest)

    async def open_blob(self, digest: str) -> tuple[int, Iterator[bytes]]:
        try:
            return await asyncio.to_thread(self.store.open_blob, digest)
        except NotFound:
            self.results.drop_if(lambda result: digest in result.blobs)
            raise

    async def find_or_make(
        self,
        key: str,
        find: Callable[[], bytes | None],
        make: Callable[[], Awaitable[bytes]],
        counted_as: str | None = None,
    ) -> Record:
        def count(result: str) -> None:
            if counted_as is not None:
                self.metrics.cache_lookups.labels(counted_as, result).inc()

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
