"""The life of a compilation: identical requests share it, and it can be watched or cancelled."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from graphkiln.errors import NotFound, quoted
from graphkiln.jobs import keys
from graphkiln.jobs.builder import Builder
from graphkiln.jobs.engine import Progress
from graphkiln.jobs.failures import JobError, describe
from graphkiln.jobs.hints import Hints
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.single_flight import SharedTask
from graphkiln.jobs.submission import Submission
from graphkiln.store.digests import is_digest
from graphkiln_client.v1.kiln_pb2 import Compilation, Error

_MOST_FAILURES_KEPT = 1000


class _Job:
    def __init__(
        self, key: str, work: Callable[[Progress], Coroutine[Any, Any, Compilation]]
    ) -> None:
        self.status = Compilation(id=key, state="queued")
        self.ended = False
        self.changed = asyncio.Event()
        self.background_requests = 0
        self.shared = SharedTask(work(self._report))
        self.shared.task.add_done_callback(self._end)

    def _report(self, stage: str) -> None:
        if stage != self.status.stage:
            self._publish(Compilation(id=self.status.id, state="running", stage=stage))

    def _end(self, task: asyncio.Task[Compilation]) -> None:
        self.ended = True
        if task.cancelled():
            error = Error(code="CANCELLED", message="The compilation was cancelled.")
            self._publish(Compilation(id=self.status.id, state="cancelled", error=error))
        elif failure := task.exception():
            self._publish(Compilation(id=self.status.id, state="failed", error=describe(failure)))
        else:
            self._publish(task.result())

    def _publish(self, status: Compilation) -> None:
        self.status = status
        self.changed.set()
        self.changed = asyncio.Event()


class Compilations:
    """An id is a request key, so a stored result is found by it even after a restart."""

    def __init__(self, builder: Builder, hints: Hints, metrics: JobMetrics) -> None:
        self._hints = hints
        self._builder = builder
        self._lookups = metrics.cache_lookups
        self._running: dict[str, _Job] = {}
        self._failed: OrderedDict[str, Compilation] = OrderedDict()

    async def submit(self, submission: Submission, background: bool) -> Compilation:
        key = keys.request_key(submission)
        if not self._joinable(key):
            stored = await self._builder.stored_compilation(key)
            # A failure may have been a passing one, so a result with any is not a hit.
            if stored is not None and not stored.failures:
                self._lookups.labels("request", "hit").inc()
                self._failed.pop(key, None)
                await self._builder.refresh(stored, submission)
                stored.cached = True
                self._hints.remember(submission.hint, stored)
                return stored
            await self._builder.require_blob(submission.input_digest)
        # Asked again, because an identical request may have begun during the lookups.
        job = self._joinable(key)
        self._lookups.labels("request", "shared" if job else "miss").inc()
        job = job or self._start(key, submission)
        hint = submission.hint
        job.shared.task.add_done_callback(lambda _: self._hints.remember(hint, job.status))
        if not background:
            return await job.shared.wait()
        job.background_requests += 1
        job.shared.claim()
        return job.status

    async def get(self, key: str) -> Compilation:
        if key in self._running:
            return self._running[key].status
        if key in self._failed:
            return self._failed[key]
        if is_digest(key) and (stored := await self._builder.stored_compilation(key)):
            return stored
        raise NotFound(f"There is no compilation {quoted(key)}, or it has been evicted.")

    async def result(self, key: str) -> Compilation:
        compilation = await self.get(key)
        if compilation.state != "succeeded":
            raise JobError(
                "FAILED_PRECONDITION",
                f"The compilation has no result: its state is {compilation.state}.",
            )
        return compilation

    async def watch(self, key: str) -> AsyncIterator[Compilation]:
        job = self._running.get(key)
        if job is None:
            yield await self.get(key)
            return
        while not job.ended:
            changed = job.changed
            yield job.status
            await changed.wait()
        yield job.status

    async def cancel(self, key: str) -> Compilation:
        """Withdraws one background request, so that no caller can stop another's work."""
        job = self._joinable(key)
        if job is None or not job.background_requests:
            return await self.get(key)
        job.background_requests -= 1
        job.shared.release()
        if not job.shared.joinable:
            await asyncio.wait([job.shared.task])
        return job.status

    async def close(self) -> None:
        for job in list(self._running.values()):
            job.shared.task.cancel()
            with contextlib.suppress(asyncio.CancelledError, Exception):
                await job.shared.task

    def _joinable(self, key: str) -> _Job | None:
        job = self._running.get(key)
        return job if job is not None and job.shared.joinable else None

    def _start(self, key: str, submission: Submission) -> _Job:
        job = _Job(key, lambda report: self._builder.compile(key, submission, report))
        job.shared.task.add_done_callback(lambda _: self._retire(key, job))
        self._running[key] = job
        self._failed.pop(key, None)
        return job

    def _retire(self, key: str, job: _Job) -> None:
        if self._running.get(key) is not job:
            return
        del self._running[key]
        if job.status.state != "succeeded":
            self._failed[key] = job.status
            if len(self._failed) > _MOST_FAILURES_KEPT:
                self._failed.popitem(last=False)
