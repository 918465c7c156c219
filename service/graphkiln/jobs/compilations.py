"""The life of a compilation: identical requests share it, and it can be watched or cancelled."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from graphkiln.errors import KilnError, NotFound, quoted
from graphkiln.jobs import keys, notes
from graphkiln.jobs.builder import Builder
from graphkiln.jobs.cache import Cache
from graphkiln.jobs.engine import Progress
from graphkiln.jobs.failures import JobError, describe
from graphkiln.jobs.hints import Hints
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.recent import Recent
from graphkiln.jobs.results import Results
from graphkiln.jobs.single_flight import SharedTask
from graphkiln.jobs.submission import Submission
from graphkiln.store.digests import is_digest
from graphkiln.store.store import StoreUnavailable
from graphkiln_client.v1.kiln_pb2 import Compilation, Error

_MOST_FAILURES_KEPT = 1000
_POLL_SECONDS = 0.5

_log = logging.getLogger(__name__)

_Work = Callable[[Progress], Coroutine[Any, Any, Compilation]]


class _Job:
    """Keeps a note in the store, from which other front ends learn how it stands."""

    def __init__(self, plan: keys.Plan, cache: Cache, work: _Work) -> None:
        self.status = Compilation(id=plan.key, state="queued")
        self.began = False
        self.ended = False
        self.changed = asyncio.Event()
        self.announced = asyncio.Event()
        self.background_requests = 0
        self._plan = plan
        self._cache = cache
        self._writing_note = asyncio.Lock()
        self._result_noted = False
        self._stopping = False
        self.shared = SharedTask(self._run(work))
        self.shared.task.add_done_callback(self._end)
        self.heartbeat = asyncio.create_task(self._beat())

    def stop(self) -> None:
        """For a server that is stopping, which is not its caller's wish."""
        self._stopping = True
        self.shared.task.cancel()

    async def _run(self, work: _Work) -> Compilation:
        async with self._cache.writing():
            await self._note(self.status)
            self.began = True
            self.announced.set()
            result = await work(self._report)
            # The workers' records hold the result, so it is not lost with this note.
            await self._note_if_possible(result)
            return result

    async def _beat(self) -> None:
        ended = False
        while not ended:
            await asyncio.wait([self.shared.task], timeout=notes.HEARTBEAT_SECONDS)
            ended = self.ended
            await self._note_if_possible(self.status)

    async def _note(self, status: Compilation) -> None:
        async with self._writing_note:
            if not self._result_noted:
                await asyncio.to_thread(notes.write, self._cache.store, self._plan, status)
                self._result_noted = status.state not in notes.UNFINISHED

    async def _note_if_possible(self, status: Compilation) -> None:
        try:
            await self._note(status)
        except KilnError as error:
            _log.warning("A compilation's state was not stored. %s", error)

    def _report(self, stage: str) -> None:
        if stage != self.status.stage:
            self._publish(Compilation(id=self.status.id, state="running", stage=stage))

    def _end(self, task: asyncio.Task[Compilation]) -> None:
        self.ended = True
        self.announced.set()
        if task.cancelled() and self._stopping:
            self._publish(notes.abandoned(self.status.id))
        elif task.cancelled():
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
        self._cache = builder.cache
        self._results = Results(builder.cache)
        self._lookups = metrics.cache_lookups
        self._seconds_saved = metrics.compile_seconds_saved
        self._running: dict[str, _Job] = {}
        self._heartbeats: set[asyncio.Task[None]] = set()
        self._failed: Recent[Compilation] = Recent(_MOST_FAILURES_KEPT)

    @property
    def idle(self) -> bool:
        return not self._running

    async def submit(self, submission: Submission, background: bool) -> Compilation:
        """A hit returns an object that others share."""
        plan = keys.plan_of(submission)
        key = plan.key
        if not self._joinable(key):
            stored = await self._results.find(key)
            # A failure may have been a passing one, so a result with any is not a hit.
            if stored is not None and not stored.lacking:
                self._lookups.labels("request", "hit").inc()
                self._seconds_saved.inc(stored.made_in_seconds)
                self._failed.drop(key)
                self._builder.improve(stored, submission)
                self._hints.remember(submission.hint, stored.compilation)
                return stored.compilation
            await self._cache.require_input(submission.input_digest)
        # Asked again, because an identical request may have begun during the lookups.
        job = self._joinable(key)
        self._lookups.labels("request", "shared" if job else "miss").inc()
        job = job or self._start(plan, submission)
        hint = submission.hint
        job.shared.task.add_done_callback(lambda _: self._hints.remember(hint, job.status))
        if not background:
            return await job.shared.wait()
        job.background_requests += 1
        job.shared.claim()
        # Its id has to work at every front end by the time the caller has it.
        accepted = job.status
        await job.announced.wait()
        if job.status.state == "failed" and not job.began:
            await job.shared.wait()
        return accepted

    async def get(self, key: str) -> Compilation:
        if key in self._running:
            return self._running[key].status
        failed = self._failed.get(key)
        try:
            stored = await self._results.status(key) if is_digest(key) else None
        except StoreUnavailable:
            if failed is None:
                raise
            return failed
        # Another front end may have done it since it failed here.
        if stored is not None and (failed is None or stored.state == "succeeded"):
            return stored
        if failed is not None:
            return failed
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
        last = None
        # Work at another front end is followed through the store.
        while (job := self._running.get(key)) is None:
            status = await self.get(key)
            if last is None or status != last:
                yield (last := status)
            if status.state not in notes.UNFINISHED:
                return
            await asyncio.sleep(_POLL_SECONDS)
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
            job.stop()
            with contextlib.suppress(asyncio.CancelledError, Exception):
                await job.shared.task
        await asyncio.gather(*self._heartbeats)

    def _joinable(self, key: str) -> _Job | None:
        job = self._running.get(key)
        return job if job is not None and job.shared.joinable else None

    def _start(self, plan: keys.Plan, submission: Submission) -> _Job:
        key = plan.key
        job = _Job(plan, self._cache, lambda report: self._builder.compile(key, submission, report))
        job.shared.task.add_done_callback(lambda _: self._retire(key, job))
        self._heartbeats.add(job.heartbeat)
        job.heartbeat.add_done_callback(self._heartbeats.discard)
        self._running[key] = job
        self._failed.drop(key)
        return job

    def _retire(self, key: str, job: _Job) -> None:
        if self._running.get(key) is not job:
            return
        del self._running[key]
        if job.status.state != "succeeded":
            self._failed.put(key, job.status)
