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
from graphkiln.store.digests import key_of
from graphkiln.store.store import Place, Store, StoreUnavailable
from graphkiln.tasks.task import Progress, Task
from graphkiln.workers.dask.dask_task import STARTED, DaskTask, run_dask_task
from graphkiln.workers.dask.priorities import Priorities
from graphkiln.workers.dask.resources import Resources
from graphkiln.workers.dask.scheduler_connection import SchedulerConnection
from graphkiln.workers.dask.worker_registry import WorkerRegistry
from graphkiln.workers.engine import Offer
from graphkiln.workers.fair_queue import IsForeground, always_foreground
from graphkiln.workers.metrics import TaskMetrics
from graphkiln.workers.quarantine import MOST_CRASHES, Quarantine
from graphkiln.workers.single_flight import SingleFlight

_POLL_SECONDS = 0.25
_SECONDS_WITHOUT_WORKERS = 15
_MOST_SUBMISSIONS = 3
_SHARING_SECONDS = 1
_OFFERS = "offers"

_log = logging.getLogger(__name__)


class DaskEngine:
    bytes_written = 0
    """The workers keep the store within its size."""

    def __init__(
        self, address: str, security: Security, place: Place, metrics: TaskMetrics
    ) -> None:
        self._metrics = metrics
        self._store = Store(place).uploads
        self._quarantine = Quarantine(self._store, metrics)
        self._resources = Resources(place.url)
        self._workers = WorkerRegistry(self._resources)
        self._priorities = Priorities(self._workers.slots_with)
        metrics.queued_tasks.set_function(lambda: self._priorities.held_back)
        self._scheduler = SchedulerConnection(
            address, security, self._note_workers, self._note_progress
        )
        self._id = uuid.uuid4().hex
        self._flights: SingleFlight[bytes] = SingleFlight()
        self._watchers: dict[str, list[Progress]] = {}
        self._starts: dict[str, int] = {}
        self._hopeful_at: dict[str, float] = {}
        self._background: list[asyncio.Task[None]] = []

    @property
    def ready(self) -> bool:
        """It stays so through an outage, in which it still serves hits."""
        return bool(self.offers) or self._workers.takes(None)

    @property
    def capacity(self) -> int:
        return max(self._workers.capacity, 1)

    @property
    def offers(self) -> Sequence[Offer]:
        return self._workers.offers

    def start(self, warm_up: Callable[[], None] | None = None) -> None:
        self._background = [
            asyncio.create_task(work) for work in (self._scheduler.keep(), self._share_offers())
        ]

    async def run(
        self,
        task: Task,
        progress: Progress | None = None,
        offer: Offer | None = None,
        is_foreground: IsForeground = always_foreground,
    ) -> bytes:
        need = self._resources.name(offer)
        name = f"{task.kind}-{key_of(task=task.name, need=need)}"
        sent = DaskTask(name, task, need, self._id, logs.request_id.get(), time.time())
        watcher = progress or (lambda stage: None)
        watchers = self._watchers.setdefault(name, [])
        watchers.append(watcher)
        try:
            return await self._flights.run(
                name, lambda: self._run_in_turn(sent, offer, is_foreground)
            )
        finally:
            watchers.remove(watcher)
            if not watchers:
                del self._watchers[name]
                self._starts.pop(name, None)

    async def close(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    async def _run_in_turn(
        self, sent: DaskTask, offer: Offer | None, is_foreground: IsForeground
    ) -> bytes:
        if not self._workers.takes(offer):
            raise self._nobody_for(offer)
        self._hopeful_at[sent.need] = time.monotonic()
        await self._quarantine.check(sent.task)
        async with self._priorities.turn(sent.task.tenant, sent.need, is_foreground) as priority:
            return await self._see_through(sent, offer, priority)

    async def _see_through(self, sent: DaskTask, offer: Offer | None, priority: int) -> bytes:
        for _ in range(_MOST_SUBMISSIONS):
            await self._wait_until(lambda: self._workers.takes(offer), offer)
            assert self._scheduler.client is not None
            try:
                outcome = await self._submit(self._scheduler.client, sent, offer, priority)
            except KilledWorker:
                # Dask also blames a task that only waited on the workers that died.
                if (starts := self._starts.get(sent.name, 0)) >= MOST_CRASHES:
                    cause = f"A whole worker died during the {sent.task.kind} step."
                    await self._quarantine.note(sent.task, starts, cause)
                break
            if isinstance(outcome, JobError):
                raise JobError(outcome.code, str(outcome))
            if outcome is not None:
                return outcome
            await asyncio.sleep(_POLL_SECONDS)
        raise JobError("UNAVAILABLE", f"The fleet lost the {sent.task.kind} step. Try again.")

    async def _submit(
        self, client: Client, sent: DaskTask, offer: Offer | None, priority: int
    ) -> bytes | JobError | None:
        """None if the task was lost, as it is with the scheduler."""
        if client.status != "running":
            return None
        future = client.submit(
            run_dask_task,
            pickle.dumps(sent),
            key=sent.name,
            resources=self._resources.of_task(offer),
            priority=priority,
        )
        result = asyncio.ensure_future(future.result())
        result.add_done_callback(lambda _: result.cancelled() or result.exception())
        try:
            await self._wait_until(
                lambda: result.done() or self._scheduler.client is not client, offer, result
            )
        finally:
            result.cancel()
            # Never `cancel`, which would also end it for other front ends.
            future.release()  # type: ignore[no-untyped-call]
        if not result.done() or result.cancelled():
            return None
        if (error := result.exception()) and not isinstance(error, KilledWorker):
            _log.warning("A %s task was lost: %r", sent.task.kind, error)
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
        need = self._resources.name(offer)
        while not condition():
            # Shared, so that the tasks that were held back do not each wait out the outage anew.
            if self._workers.could_finish(offer):
                self._hopeful_at[need] = time.monotonic()
            elif time.monotonic() - self._hopeful_at[need] > _SECONDS_WITHOUT_WORKERS:
                raise self._nobody_for(offer)
            await asyncio.wait([alarm], timeout=_POLL_SECONDS)

    def _nobody_for(self, offer: Offer | None) -> JobError:
        if self._scheduler.client is None:
            return JobError("UNAVAILABLE", "The fleet's scheduler is out of reach. Try again.")
        work = "rewrites graphs" if offer is None else f"compiles for {offer.target}"
        return JobError("UNAVAILABLE", f"No worker of this build {work} just now. Try again.")

    def _note_workers(self, workers: Mapping[str, Any]) -> None:
        self._workers.update(workers, time.monotonic())
        self._priorities.give_turns()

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
        key = key_of(offers=self._resources.offers_field)
        stored = None
        while True:
            with contextlib.suppress(StoreUnavailable):
                if stored is None:
                    stored = await asyncio.to_thread(self._store.get_record, _OFFERS, key) or b"[]"
                    self._workers.recall(stored, time.monotonic())
                if (known := self._workers.serialize()) != stored:
                    await asyncio.to_thread(self._store.put_record, _OFFERS, key, known)
                    stored = known
            await asyncio.sleep(_SHARING_SECONDS)
