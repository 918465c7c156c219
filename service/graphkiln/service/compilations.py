"""The life of a compilation: identical requests share it, and it can be watched or cancelled."""

import asyncio
import contextlib
import copy
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from cachetools import LRUCache, TTLCache

from graphkiln.errors import InvalidInput, JobError, KilnError, NotFound, quoted
from graphkiln.options import JAXLIB
from graphkiln.service import status_records, submissions
from graphkiln.service.cache import Cache
from graphkiln.service.claims import post_withdrawal
from graphkiln.service.executables import Executables
from graphkiln.service.history import MOST_LISTED, History
from graphkiln.service.in_flight import InFlight
from graphkiln.service.messages import options_in_short
from graphkiln.service.misses import changed_parts
from graphkiln.service.plans import LONGEST_LABEL, Plan, Submission, plan_of
from graphkiln.service.prefetch import Hints
from graphkiln.service.programs import programs_of
from graphkiln.service.request_checks import is_foreground
from graphkiln.service.results import assemble, note_refuted
from graphkiln.store.digests import is_digest
from graphkiln.store.store import StoreUnavailable
from graphkiln_client.v1.kiln_pb2 import Compilation, CompilationSummary, ListCompilationsResponse

_MOST_FAILURES_KEPT = 1000
_POLL_SECONDS = 0.5
_SECONDS_BETWEEN_LISTINGS = 10
"""Of one request's hits, so that a stream of them costs few writes."""
_MOST_LOOKUPS_FOR_LISTS = 4
"""At a time, so that lists leave the store's threads to other calls."""


class Compilations:
    """An id is a request key, so a stored result is found by it even after a restart."""

    def __init__(self, cache: Cache, executables: Executables, hints: Hints) -> None:
        self._hints = hints
        self._executables = executables
        self._cache = cache
        self._results = cache.results
        self._history = History(cache.store)
        self._listed: TTLCache[str, str] = TTLCache(MOST_LISTED, _SECONDS_BETWEEN_LISTINGS)
        """The label of each id that was listed just now."""
        self._listing = asyncio.Semaphore(_MOST_LOOKUPS_FOR_LISTS)
        self._lookups = cache.metrics.cache_lookups
        self._seconds_saved = cache.metrics.compile_seconds_saved
        self._running: dict[str, InFlight] = {}
        self._heartbeats: set[asyncio.Task[None]] = set()
        self._failed: LRUCache[str, Compilation] = LRUCache(_MOST_FAILURES_KEPT)

    @property
    def idle(self) -> bool:
        return not self._running

    async def submit(
        self, submission: Submission, background: bool, foreground: bool
    ) -> Compilation:
        """A `background` request is answered at once, though its work may be `foreground`.

        A hit returns an object that others share.
        """
        plan = plan_of(submission)
        key = plan.key
        if not self._joinable(key):
            stored = await self._results.find(key)
            # A failure may have been a passing one, so a result with any is not a hit.
            if stored is not None and not stored.lacking:
                self._lookups.labels("request", "hit").inc()
                self._seconds_saved.inc(stored.made_in_seconds)
                self._failed.pop(key, None)
                self._executables.improve(stored, submission.routes, submission.options.artifacts)
                self._hints.remember(submission.hint, stored.compilation)
                # A person's file is listed each time, but not the same step of a thousand jobs.
                is_a_file = submission.label and submission.options.executables == JAXLIB
                if is_a_file and self._listed.get(key) != submission.label:
                    async with self._cache.writing():
                        await self._list(key, submission)
                return stored.compilation
            await self._cache.require_input(submission.input_digest)
        # Asked again, because an identical request may have begun during the lookups.
        running = self._joinable(key)
        self._lookups.labels("request", "shared" if running else "miss").inc()
        running = running or self._start(plan, submission)
        running.ticket.foreground |= foreground
        hint = submission.hint
        running.shared.task.add_done_callback(lambda _: self._hints.remember(hint, running.status))
        if not background:
            return await running.shared.wait()
        # Its id has to work at every front end by the time the caller has it.
        accepted = copy.deepcopy(running.status)
        accepted.claim = running.claims.new()
        await running.announced.wait()
        if running.status.state == "failed" and not running.began:
            await running.shared.wait()
        return accepted

    async def get(self, key: str) -> Compilation:
        if (found := await self._find(key, self._results.status)) is None:
            raise NotFound(f"There is no compilation {quoted(key)}, or it has been evicted.")
        return found

    async def latest(self) -> ListCompilationsResponse:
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
            options=entry.options,
            executable_count=sum(each.kind in ("executable", "entry") for each in found.artifacts),
            error=found.error if found.HasField("error") else None,
        )

    async def _list(self, key: str, submission: Submission) -> None:
        """A compilation goes ahead even if the store cannot take this."""
        options = submission.options
        self._listed[key] = submission.label
        with contextlib.suppress(StoreUnavailable):
            await asyncio.to_thread(submissions.write, self._cache.store, key, submission)
        label = submission.label or options.function[:LONGEST_LABEL]
        await self._history.add(key, label, options_in_short(options))

    async def _find(
        self, key: str, look_up: Callable[[str], Awaitable[Compilation | None]]
    ) -> Compilation | None:
        running, failed = self._running.get(key), self._failed.get(key)
        try:
            stored = await look_up(key) if is_digest(key) else None
        except StoreUnavailable:
            if running is None and failed is None:
                raise
            stored = None
        if running is not None and running.status.state == "succeeded":
            return running.status
        # Another front end may have done it, and said so, while it ran or failed here.
        if stored is not None and stored.state == "succeeded":
            return stored
        return running.status if running else failed or stored

    async def result(self, key: str) -> Compilation:
        compilation = await self.get(key)
        if compilation.state != "succeeded":
            raise JobError(
                "FAILED_PRECONDITION",
                f"The compilation has no result: its state is {compilation.state}.",
            )
        return compilation

    async def watch(self, key: str, priority: str = "") -> AsyncIterator[Compilation]:
        last, foreground = None, is_foreground(priority, by_default=True)
        # Work at another front end is followed through the store.
        while (running := self._running.get(key)) is None:
            status = await self.get(key)
            if last is None or status != last:
                yield (last := status)
            if status.state not in status_records.UNFINISHED:
                return
            await asyncio.sleep(_POLL_SECONDS)
        running.ticket.foreground |= foreground
        while not running.ended:
            changed = running.changed
            yield running.status
            await changed.wait()
        yield running.status

    async def cancel(self, key: str, claim: str) -> Compilation:
        """Withdraws one background request, so that no caller can stop another's work."""
        running = self._joinable(key)
        if running is None or not running.claims.withdraw(claim):
            status = await self.get(key)
            if status.state not in status_records.UNFINISHED:
                return status
            if not claim:
                raise InvalidInput(
                    "Only a compilation's sender can cancel it: give the `claim` from the answer "
                    "to your request."
                )
            await asyncio.to_thread(post_withdrawal, self._cache.store, key, claim)
            return status
        if not running.shared.joinable:
            await asyncio.wait([running.shared.task])
        return running.status

    async def close(self) -> None:
        for running in list(self._running.values()):
            running.stop()
            with contextlib.suppress(asyncio.CancelledError, Exception):
                await running.shared.task
        await asyncio.gather(*self._heartbeats)

    def _joinable(self, key: str) -> InFlight | None:
        running = self._running.get(key)
        return running if running is not None and running.shared.joinable else None

    async def _make(self, submission: Submission, running: InFlight) -> Compilation:
        store, key = self._cache.store, running.status.id
        async with self._cache.writing():
            await running.store_status(running.status)
            await self._list(key, submission)
            running.began = True
            running.announced.set()

            changed = await asyncio.to_thread(changed_parts, store, submission, running.plan)
            if submission.debug_info:
                await asyncio.to_thread(store.uploads.put_blob, submission.debug_info)
            result = await self._rewrite_and_compile(submission, running)
            result.changed_parts.extend(changed)
            # The workers' records hold the result, so it is not lost with this one.
            await running.store_status_if_possible(result)
            if submission.debug_info and not result.failures:
                # The worker also stored a report with no stacks, for whoever sends none.
                bare = plan_of(submission.without_stacks)
                with contextlib.suppress(KilnError):
                    await asyncio.to_thread(status_records.write, store, bare, result)
            return result

    async def _rewrite_and_compile(self, submission: Submission, running: InFlight) -> Compilation:
        """Rewrites again without each cluster that XLA turns out to miscompile."""
        refuted: dict[str, str] = {}
        ticket, seconds = running.ticket, 0.0
        while True:
            task = replace(submission.rewriting, refuted=tuple(sorted(refuted.items())))
            record = await self._cache.run(task, ticket, progress=running.report)
            rewrite = Compilation.FromString(record.value)
            if record.cached:
                self._seconds_saved.inc(sum(rewrite.seconds.values()))
            started, programs = time.monotonic(), programs_of(rewrite)
            outcomes = await self._executables.get_all(
                programs, submission.routes, submission.options.artifacts, ticket, running.report
            )
            seconds += time.monotonic() - started
            if not note_refuted(refuted, programs, outcomes.found):
                result = assemble(rewrite, running.status.id, running.plan, outcomes.found, seconds)
                result.failures.extend(outcomes.failures)
                return result

    def _start(self, plan: Plan, submission: Submission) -> InFlight:
        key = plan.key
        running = InFlight(plan, self._cache.store, functools.partial(self._make, submission))
        running.shared.task.add_done_callback(lambda _: self._retire(key, running))
        self._heartbeats.add(running.heartbeat)
        running.heartbeat.add_done_callback(self._heartbeats.discard)
        self._running[key] = running
        self._failed.pop(key, None)
        return running

    def _retire(self, key: str, running: InFlight) -> None:
        if self._running.get(key) is not running:
            return
        del self._running[key]
        if running.status.state != "succeeded":
            self._failed[key] = running.status
