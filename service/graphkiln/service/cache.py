"""The store as a front end uses it: kept under its size, with each record made only once."""

import asyncio
import contextlib
import copy
import math
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

from cachetools import LRUCache

from graphkiln.errors import KilnError, NotFound
from graphkiln.service.results import Results
from graphkiln.service.trimmer import Trimmer
from graphkiln.store.spool import Spool
from graphkiln.store.store import Store, missing_blob
from graphkiln.tasks.task import Progress, Task
from graphkiln.workers.engine import Engine, Offer
from graphkiln.workers.metrics import TaskMetrics
from graphkiln.workers.queue_limit import QueueLimit, Ticket
from graphkiln.workers.single_flight import SingleFlight

_MOST_RECENT_BYTES = 32 << 20


class Record(NamedTuple):
    value: bytes
    cached: bool


class Cache:
    def __init__(
        self,
        store: Store,
        max_bytes: int,
        engine: Engine,
        metrics: TaskMetrics,
        *,
        max_queue: float = math.inf,
        in_fleet: bool = False,
    ) -> None:
        """In a fleet, it is the workers who keep the store under its size."""
        store.on_damage = metrics.corrupt_entries.inc
        self.store = store
        self.engine = engine
        self.metrics = metrics
        self.in_fleet = in_fleet
        self.queue = QueueLimit(engine, max_queue, metrics)
        self.tenant = ""
        self.results = Results(store)
        self._uploads: LRUCache[tuple[str, str], bytes] = LRUCache(_MOST_RECENT_BYTES, _weight)
        """By tenant and digest."""
        self._trimmer = Trimmer(store, max_bytes, engine, metrics)
        self._flights: SingleFlight[Record] = SingleFlight()
        self._tickets: dict[str, list[Ticket]] = {}
        """By task, those of all the requests that want it."""

    def for_tenant(self, name: str) -> Self:
        """Shares the bounds on size and memory, and no entry."""
        view = copy.copy(self)
        view.tenant = name
        view.store = self.store.for_tenant(name)
        view.results = self.results.for_tenant(name)
        return view

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Nothing used inside this block is evicted during it. At its end the store is trimmed."""
        written_before = self._trimmer.bytes_written
        with self.store.sparing():
            try:
                yield
                if self._trimmer.bytes_written != written_before:
                    await self.trim()
            except KilnError:
                # The disk may be full.
                await self.trim()
                raise

    async def trim(self) -> None:
        if not self.in_fleet:
            await self._trimmer.trim()

    async def upload(self, digest: str, file: Spool, inline: bool = False) -> None:
        """Stores a scratch file.

        One that is `inline` is for this call alone. If it keeps coming, it is held in memory, and
        `require_input` stores it when a worker needs it.
        """
        if inline and self._uploads.get((self.tenant, digest)) is not None:
            return

        def store() -> bytes | None:
            was_new = self.store.uploads.put_blob_file(digest, file)
            return file.content() if inline and not was_new else None

        async with self.writing():
            if content := await asyncio.to_thread(store):
                self._uploads[self.tenant, digest] = content

    async def require_input(self, digest: str) -> None:
        if (content := self._uploads.get((self.tenant, digest))) is not None:
            await asyncio.to_thread(self.store.uploads.put_blob, content)
        elif not await asyncio.to_thread(self.store.has_input, digest):
            raise missing_blob(digest)

    async def open_blob(self, digest: str) -> tuple[int, Iterator[bytes]]:
        try:
            return await asyncio.to_thread(self.store.open_blob, digest)
        except NotFound:
            self.results.forget_those_with(digest)
            raise

    async def run(
        self,
        task: Task,
        ticket: Ticket,
        offer: Offer | None = None,
        progress: Progress | None = None,
    ) -> Record:
        """The task's record: from the store, from a run that has begun, or from a new one."""
        task = replace(task, tenant=self.tenant)

        def count(result: str) -> None:
            if task.counted_as:
                self.metrics.cache_lookups.labels(task.counted_as, result).inc()

        def is_foreground() -> bool:
            return any(each.foreground for each in tickets)

        # The lookup is inside the flight, so that no one can miss just before the record lands.
        async def find_or_make() -> Record:
            if (found := await asyncio.to_thread(task.find, self.store)) is not None:
                count("hit")
                return Record(found, cached=True)
            count("miss")
            for digest in task.uploads:
                await self.require_input(digest)
            with self.queue.admitting(self.tenant, ticket):
                return Record(
                    await self.engine.run(task, progress, offer, is_foreground), cached=False
                )

        if task.name in self._flights:
            count("shared")
            if progress:
                progress(task.kind)
        tickets = self._tickets.setdefault(task.name, [])
        tickets.append(ticket)
        try:
            return await self._flights.run(task.name, find_or_make)
        finally:
            tickets.remove(ticket)
            if not tickets:
                del self._tickets[task.name]


def _weight(content: bytes) -> int:
    """Small ones count for more than their size, which bounds their number too."""
    return max(len(content), _MOST_RECENT_BYTES // 256)
