"""A fixed number of warm workers, any of which can take any of the pool's tasks."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from graphkiln.errors import JobError
from graphkiln.machine.installations import Installation
from graphkiln.settings import Limits
from graphkiln.store.store import Place
from graphkiln.tasks.task import Progress, Task
from graphkiln.workers.fair_queue import FairQueue, IsForeground, always_foreground
from graphkiln.workers.metrics import TaskMetrics
from graphkiln.workers.process import Worker, WorkerFault
from graphkiln.workers.process_main import Outcome

_RECYCLE_AT_SHARE_OF_LIMIT = 0.75

_log = logging.getLogger(__name__)


@dataclass
class _Slot:
    gpu: str
    starting: asyncio.Future[Worker] | None = None

    @property
    def worker(self) -> Worker | None:
        if self.starting is None or not self.starting.done() or self.starting.exception():
            return None
        return self.starting.result()


class WorkerPool:
    """A worker that fails, or whose task is cancelled, is killed and replaced."""

    def __init__(
        self,
        capacity: int,
        preload: Sequence[str],
        place: Place,
        limits: Limits,
        metrics: TaskMetrics,
        gpus: Sequence[str] = (),
        installations: Sequence[Installation] = (),
    ) -> None:
        """`gpus` is empty, or has the UUID of each worker's device."""
        self.capacity = capacity
        self.bytes_written = 0
        self._preload = preload
        self._installations = installations
        self._place = place
        self._limits = limits
        self._metrics = metrics
        self._warm_up: Callable[[], None] | None = None
        self._closing = False
        self._calls: set[asyncio.Task[Any]] = set()
        self._slots = [_Slot(gpu) for gpu in gpus or [""] * capacity]
        # Last in, first out: the worker that has just run has the warmest caches.
        self._idle = list(self._slots)
        self._queue = FairQueue(len(self._slots))
        # Starting blocks for seconds, which must not use up the threads that serve cache hits.
        self._threads = ThreadPoolExecutor(capacity, "worker-start")

    @property
    def loaded(self) -> int:
        return sum(slot.worker is not None for slot in self._slots)

    @property
    def ready(self) -> bool:
        return self.loaded > 0

    def start(self, warm_up: Callable[[], None] | None = None) -> None:
        self._warm_up = warm_up
        for slot in self._slots:
            if slot.starting is None:
                self._replace(slot)

    async def run(
        self,
        task: Task,
        progress: Progress | None = None,
        is_foreground: IsForeground = always_foreground,
        waited: float = 0,
    ) -> bytes:
        """`waited` is the seconds that the task has spent in other queues."""
        progress = progress or _ignore
        async with self._turn(task, is_foreground, waited) as slot:
            if slot.starting is None or (slot.starting.done() and slot.worker is None):
                self._replace(slot)
            assert slot.starting is not None
            if not slot.starting.done():
                progress("starting a worker")
            worker = await asyncio.shield(slot.starting)
            progress(task.kind)
            try:
                with (
                    self._metrics.running_tasks.track_inprogress(),
                    self._metrics.task_seconds.labels(task.kind).time(),
                ):
                    outcome = await worker.run(task, progress)
            except WorkerFault as fault:
                _log.warning("Replacing a worker. %s", fault)
                self._restart(slot, fault.cause)
                raise
            except asyncio.CancelledError:
                self._restart(slot, "cancelled")
                raise
            self._renew_if_spent(slot, worker, outcome)
        self.bytes_written += outcome.bytes_written
        self._metrics.corrupt_entries.inc(outcome.damaged_entries)
        if isinstance(outcome.result, JobError):
            raise outcome.result
        self._metrics.observe_task(task.kind, outcome.result)
        if proof := task.proof_in(outcome.result):
            self._metrics.proofs.labels(proof).inc()
        return outcome.result

    async def close(self) -> None:
        self._closing = True
        for call in self._calls:
            call.cancel()
        if pending := [*self._calls, *(slot.starting for slot in self._slots if slot.starting)]:
            await asyncio.wait(pending)
        loop = asyncio.get_running_loop()
        workers = [slot.worker for slot in self._slots if slot.worker]
        await asyncio.gather(*(loop.run_in_executor(self._threads, each.stop) for each in workers))
        self._threads.shutdown()

    @contextlib.asynccontextmanager
    async def _turn(
        self, task: Task, is_foreground: IsForeground, waited: float
    ) -> AsyncIterator[_Slot]:
        """Waits for a slot. Closing the pool cancels the caller."""
        queued_at, call = time.monotonic() - waited, asyncio.current_task()
        assert call is not None
        self._calls.add(call)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._calls.discard, call)
            with self._metrics.queued_tasks.track_inprogress():
                turn = self._queue.turn(task.tenant, is_foreground, task.is_followed)
                await stack.enter_async_context(turn)
            self._metrics.queue_seconds.observe(time.monotonic() - queued_at)
            slot = self._idle.pop()
            stack.callback(self._idle.append, slot)
            yield slot

    def _renew_if_spent(self, slot: _Slot, worker: Worker, outcome: Outcome) -> None:
        # A CUDA error can spoil its process for good, and only an exit returns the GPU's memory.
        if slot.gpu and isinstance(outcome.result, JobError):
            self._restart(slot, "gpu")
        # What TensorFlow has kept from earlier tasks must not be what fails the next one.
        elif worker.resident_bytes() > self._limits.memory_bytes * _RECYCLE_AT_SHARE_OF_LIMIT:
            self._restart(slot, "recycled")

    def _restart(self, slot: _Slot, cause: str) -> None:
        if not self._closing:
            self._metrics.worker_restarts.labels(cause).inc()
            self._replace(slot)

    def _replace(self, slot: _Slot) -> None:
        loop = asyncio.get_running_loop()
        slot.starting = loop.run_in_executor(
            self._threads, self._successor_of, slot.worker, slot.gpu
        )
        slot.starting.add_done_callback(_log_failed_start)

    def _successor_of(self, old: Worker | None, gpu: str) -> Worker:
        if old is not None:
            old.stop()
        return Worker(
            self._preload, self._place, self._limits, self._warm_up, gpu, self._installations
        )


def _log_failed_start(starting: asyncio.Future[Worker]) -> None:
    if error := starting.exception():
        _log.error("%s", error)


def _ignore(stage: str) -> None:
    """The progress of a task that nobody watches."""
