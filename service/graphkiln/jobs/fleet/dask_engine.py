"""The engine of a fleet's front end: it hands each task to Dask, and runs none itself."""

import asyncio
import contextlib
import logging
import pickle
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from distributed import Client, KilledWorker, Security

from graphkiln import logs
from graphkiln.errors import JobError
from graphkiln.jobs.engine import Offer, Progress, Task
from graphkiln.jobs.fleet.errands import STARTED, Errand, run_errand
from graphkiln.jobs.fleet.link import Link
from graphkiln.jobs.fleet.needs import Needs
from graphkiln.jobs.fleet.roster import Roster
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.single_flight import SingleFlight
from graphkiln.jobs.strikes import MOST_STRIKES, Strikes
from graphkiln.store.digests import key_of
from graphkiln.store.store import Place, Store, StoreUnavailable

_POLL_SECONDS = 0.25
_SECONDS_WITHOUT_WORKERS = 15
_MOST_SUBMISSIONS = 3
_SHARING_SECONDS = 1
_OFFERS = "offers"

_log = logging.getLogger(__name__)


class DaskEngine:
    bytes_written = 0
    """The workers keep the store within its size."""

    def __init__(self, address: str, security: Security, place: Place, metrics: JobMetrics) -> None:
        self._metrics = metrics
        self._store = Store(place).uploads
        self._strikes = Strikes(self._store, metrics)
        self._needs = Needs(place.url)
        self._roster = Roster(self._needs)
        self._link = Link(address, security, self._note_workers, self._note_progress)
        self._id = uuid.uuid4().hex
        self._flights: SingleFlight[bytes] = SingleFlight()
        self._watchers: dict[str, list[Progress]] = {}
        self._starts: dict[str, int] = {}
        self._background: list[asyncio.Task[None]] = []

    @property
    def ready(self) -> bool:
        """It stays so through an outage, in which it still serves hits."""
        return bool(self.offers) or self._roster.takes(None)

    @property
    def capacity(self) -> int:
        return max(self._roster.capacity, 1)

    @property
    def offers(self) -> Sequence[Offer]:
        return self._roster.offers

    def start(self, warm_up: Callable[[], None] | None = None) -> None:
        self._background = [
            asyncio.create_task(work) for work in (self._link.keep(), self._share_offers())
        ]

    async def run(
        self, task: Task, progress: Progress | None = None, offer: Offer | None = None
    ) -> bytes:
        need = self._needs.name(offer)
        name = f"{task.kind}-{key_of(task=task.key, need=need)}"
        errand = Errand(name, task, need, self._id, logs.request_id.get(), time.time())
        watcher = progress or (lambda stage: None)
        watchers = self._watchers.setdefault(name, [])
        watchers.append(watcher)
        try:
            return await self._flights.run(name, lambda: self._see_through(errand, offer))
        finally:
            watchers.remove(watcher)
            if not watchers:
                del self._watchers[name]
                self._starts.pop(name, None)

    async def close(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    async def _see_through(self, errand: Errand, offer: Offer | None) -> bytes:
        if not self._roster.takes(offer):
            raise self._nobody_for(offer)
        await self._strikes.check(errand.task)
        for _ in range(_MOST_SUBMISSIONS):
            await self._wait_until(lambda: self._roster.takes(offer), offer)
            assert self._link.client is not None
            try:
                outcome = await self._submit(self._link.client, errand, offer)
            except KilledWorker:
                # Dask also blames a task that only waited on the workers that died.
                if (starts := self._starts.get(errand.name, 0)) >= MOST_STRIKES:
                    cause = f"A whole worker died during the {errand.task.kind} step."
                    await self._strikes.note(errand.task, starts, cause)
                break
            if isinstance(outcome, JobError):
                raise JobError(outcome.code, str(outcome))
            if outcome is not None:
                return outcome
            await asyncio.sleep(_POLL_SECONDS)
        raise JobError("UNAVAILABLE", f"The fleet lost the {errand.task.kind} step. Try again.")

    async def _submit(
        self, client: Client, errand: Errand, offer: Offer | None
    ) -> bytes | JobError | None:
        """None if the task was lost, as it is with the scheduler."""
        if client.status != "running":
            return None
        future = client.submit(
            run_errand, pickle.dumps(errand), key=errand.name, resources=self._needs.of_task(offer)
        )
        result = asyncio.ensure_future(future.result())
        result.add_done_callback(lambda _: result.cancelled() or result.exception())
        try:
            await self._wait_until(
                lambda: result.done() or self._link.client is not client, offer, result
            )
        finally:
            result.cancel()
            # Never `cancel`, which would also end it for other front ends.
            future.release()  # type: ignore[no-untyped-call]
        if not result.done() or result.cancelled():
            return None
        if (error := result.exception()) and not isinstance(error, KilledWorker):
            _log.warning("A %s task was lost: %r", errand.task.kind, error)
            return None
        outcome: bytes | JobError = result.result()
        return outcome

    async def _wait_until(
        self,
        condition: Callable[[], bool],
        offer: Offer | None,
        alarm: asyncio.Future[Any] | None = None,
    ) -> None:
        """Gives up once no suitable worker has been there for a while; Dask would wait for ever."""
        alarm = alarm or asyncio.Future()
        hopeful_at = time.monotonic()
        while not condition():
            if self._roster.could_finish(offer):
                hopeful_at = time.monotonic()
            elif time.monotonic() - hopeful_at > _SECONDS_WITHOUT_WORKERS:
                raise self._nobody_for(offer)
            await asyncio.wait([alarm], timeout=_POLL_SECONDS)

    def _nobody_for(self, offer: Offer | None) -> JobError:
        if self._link.client is None:
            return JobError("UNAVAILABLE", "The fleet's scheduler is out of reach. Try again.")
        work = "rewrites graphs" if offer is None else f"compiles for {offer.target}"
        return JobError("UNAVAILABLE", f"No worker of this build {work} just now. Try again.")

    def _note_workers(self, workers: Mapping[str, Any]) -> None:
        self._roster.update(workers, time.monotonic())

    def _note_progress(self, name: str, sender: str, stage: str) -> None:
        if stage != STARTED:
            for progress in self._watchers.get(name, ()):
                progress(stage)
        elif name in self._watchers:
            self._starts[name] = self._starts.get(name, 0) + 1
            if self._starts[name] > 1 and sender == self._id:
                self._metrics.task_retries.inc()

    async def _share_offers(self) -> None:
        """Keeps them in the store, so that a front end that starts in an outage can serve hits."""
        key = key_of(offers=self._needs.offers_field)
        stored = None
        while True:
            with contextlib.suppress(StoreUnavailable):
                if stored is None:
                    stored = await asyncio.to_thread(self._store.get_record, _OFFERS, key) or b"[]"
                    self._roster.recall(stored, time.monotonic())
                if (known := self._roster.serialize()) != stored:
                    await asyncio.to_thread(self._store.put_record, _OFFERS, key, known)
                    stored = known
            await asyncio.sleep(_SHARING_SECONDS)
