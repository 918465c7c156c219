"""The store as a front end uses it: kept under its size, and each entry made only once."""

import asyncio
import contextlib
import copy
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import IO, TYPE_CHECKING, NamedTuple, Self

from graphkiln.errors import KilnError, NotFound
from graphkiln.jobs.admission import one_request
from graphkiln.jobs.engine import Engine, for_tenant
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.recent import Recent
from graphkiln.jobs.single_flight import SingleFlight
from graphkiln.store.eviction import SizeBound
from graphkiln.store.store import Store, StoreUnavailable, missing_blob, reporting_io_errors
from graphkiln.store.sweeper import sweep_if_due

if TYPE_CHECKING:
    from graphkiln.jobs.results import Result

_MOST_RECENT_ITEMS = 256
_MOST_RECENT_BYTES = 32 << 20
_LARGEST_REMEMBERED_UPLOAD = 4 << 20
_SECONDS_BETWEEN_SWEEP_CHECKS = 30

_log = logging.getLogger(__name__)


class Record(NamedTuple):
    value: bytes
    cached: bool


class _Trimmer:
    """One for all tenants."""

    def __init__(self, store: Store, max_bytes: int, engine: Engine, metrics: JobMetrics) -> None:
        self.writing_since: list[float] = []
        self._store = store
        self._engine = engine
        self._max_bytes = max_bytes
        self._size = metrics.store_bytes
        self._bound = SizeBound(store.root, max_bytes)
        self._next_sweep = 0.0

    @property
    def bytes_written(self) -> int:
        return self._store.bytes_written + self._engine.bytes_written

    async def trim(self) -> None:
        if not self._store.place.url:
            spare_since = min(self.writing_since, default=time.time())
            await asyncio.to_thread(self._bound.enforce, self.bytes_written, spare_since)
            self._size.set(self._bound.size)
        elif time.monotonic() > self._next_sweep:
            self._next_sweep = time.monotonic() + _SECONDS_BETWEEN_SWEEP_CHECKS
            # Listing a bucket takes long, so no answer waits for it.
            asyncio.get_running_loop().run_in_executor(None, self._sweep)

    def _sweep(self) -> None:
        try:
            self._size.set(sweep_if_due(self._store.place, self._max_bytes))
        except StoreUnavailable as error:
            _log.warning("The cache was not swept. %s", error)


class Cache:
    def __init__(
        self, store: Store, max_bytes: int, engine: Engine, metrics: JobMetrics, sweeps: bool = True
    ) -> None:
        """Without `sweeps` it is one of a fleet's, whose workers keep the store under its size."""
        store.on_damage = metrics.corrupt_entries.inc
        self.store = store
        self.engine = engine
        self.metrics = metrics
        self.in_fleet = not sweeps
        self.tenant = ""
        self.results: Recent[Result] = Recent(_MOST_RECENT_ITEMS, _MOST_RECENT_BYTES)
        """By tenant and request key."""
        self._uploads: Recent[bytes] = Recent(_MOST_RECENT_ITEMS, _MOST_RECENT_BYTES)
        self._trimmer = _Trimmer(store, max_bytes, engine, metrics)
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
