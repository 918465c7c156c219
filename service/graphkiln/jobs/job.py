"""One compilation in flight at this front end."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from graphkiln.errors import KilnError
from graphkiln.jobs import keys, notes
from graphkiln.jobs.cache import Cache
from graphkiln.jobs.engine import Progress
from graphkiln.jobs.failures import describe
from graphkiln.jobs.single_flight import SharedTask
from graphkiln_client.v1.kiln_pb2 import Compilation, Error

_log = logging.getLogger(__name__)

_Work = Callable[[Progress], Coroutine[Any, Any, Compilation]]


class Job:
    """Keeps a note in the store, from which other front ends learn how it stands."""

    def __init__(
        self, plan: keys.Plan, cache: Cache, add_to_list: Callable[[], Awaitable[None]], work: _Work
    ) -> None:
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
        self.shared = SharedTask(self._run(add_to_list, work))
        self.shared.task.add_done_callback(self._end)
        self.heartbeat = asyncio.create_task(self._beat())

    def stop(self) -> None:
        """For a server that is stopping, which is not its caller's wish."""
        self._stopping = True
        self.shared.task.cancel()

    async def _run(self, add_to_list: Callable[[], Awaitable[None]], work: _Work) -> Compilation:
        async with self._cache.writing():
            await self._note(self.status)
            await add_to_list()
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
