"""The life of a compilation: identical requests share it, and it can be watched or cancelled."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from graphkiln.errors import JobError, NotFound, quoted
from graphkiln.jobs import keys, notes
from graphkiln.jobs.builder import Builder
from graphkiln.jobs.cache import Cache
from graphkiln.jobs.hints import Hints
from graphkiln.jobs.history import History
from graphkiln.jobs.job import Job
from graphkiln.jobs.recent import Recent
from graphkiln.jobs.results import Results
from graphkiln.jobs.submission import LONGEST_LABEL, Submission
from graphkiln.store.digests import is_digest
from graphkiln.store.store import StoreUnavailable
from graphkiln_client.v1.kiln_pb2 import Compilation, CompilationSummary, ListCompilationsResponse

_MOST_FAILURES_KEPT = 1000
_POLL_SECONDS = 0.5
_MOST_LOOKUPS_FOR_LISTS = 4
"""At a time, so that lists leave the store's threads to other calls."""


class Compilations:
    """An id is a request key, so a stored result is found by it even after a restart."""

    def __init__(self, cache: Cache, builder: Builder, hints: Hints) -> None:
        self._hints = hints
        self._builder = builder
        self._cache = cache
        self._results = Results(cache)
        self._history = History(cache.store)
        self._listing = asyncio.Semaphore(_MOST_LOOKUPS_FOR_LISTS)
        self._lookups = cache.metrics.cache_lookups
        self._seconds_saved = cache.metrics.compile_seconds_saved
        self._running: dict[str, Job] = {}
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
        if (found := await self._find(key, self._results.status)) is None:
            raise NotFound(f"There is no compilation {quoted(key)}, or it has been evicted.")
        return found

    async def latest(self) -> ListCompilationsResponse:
        """Those that took work. A hit adds nothing, since that would cost it a write."""
        summaries = await asyncio.gather(*map(self._summary, await self._history.latest()))
        return ListCompilationsResponse(compilations=[each for each in summaries if each])

    async def _summary(self, entry: CompilationSummary) -> CompilationSummary | None:
        async with self._listing:
            found = await self._find(entry.id, self._results.peek)
        return found and CompilationSummary(
            id=entry.id,
            state=found.state,
            label=entry.label or found.report.function[:LONGEST_LABEL],
            start_time=entry.start_time,
            cluster_count=len(found.report.clusters),
            compiled_op_count=found.report.compiled_op_count,
            host_op_count=len(found.report.host_ops),
        )

    async def _find(
        self, key: str, look_up: Callable[[str], Awaitable[Compilation | None]]
    ) -> Compilation | None:
        if key in self._running:
            return self._running[key].status
        failed = self._failed.get(key)
        try:
            stored = await look_up(key) if is_digest(key) else None
        except StoreUnavailable:
            if failed is None:
                raise
            return failed
        # Another front end may have done it since it failed here.
        if stored is not None and (failed is None or stored.state == "succeeded"):
            return stored
        return failed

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

    def _joinable(self, key: str) -> Job | None:
        job = self._running.get(key)
        return job if job is not None and job.shared.joinable else None

    def _start(self, plan: keys.Plan, submission: Submission) -> Job:
        key = plan.key
        label = submission.label or submission.options.function[:LONGEST_LABEL]
        job = Job(
            plan,
            self._cache,
            lambda: self._history.add(key, label),
            lambda report: self._builder.compile(key, submission, report),
        )
        job.shared.task.add_done_callback(lambda _: self._retire(key, job))
        self._heartbeats.add(job.heartbeat)
        job.heartbeat.add_done_callback(self._heartbeats.discard)
        self._running[key] = job
        self._failed.drop(key)
        return job

    def _retire(self, key: str, job: Job) -> None:
        if self._running.get(key) is not job:
            return
        del self._running[key]
        if job.status.state != "succeeded":
            self._failed.put(key, job.status)
