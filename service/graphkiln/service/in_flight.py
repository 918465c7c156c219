"""How one compilation stands while it runs at this front end, and who still wants it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, Self

from graphkiln.errors import KilnError
from graphkiln.service import status_records
from graphkiln.service.claims import Claims
from graphkiln.service.plans import Plan
from graphkiln.store.store import Store
from graphkiln.tasks.failures import describe
from graphkiln.workers.queue_limit import Ticket
from graphkiln.workers.single_flight import SharedTask
from graphkiln_client.v1.kiln_pb2 import Compilation, Error

_log = logging.getLogger(__name__)


class InFlight:
    """Keeps a status record in the store, from which other front ends learn how it stands."""

    def __init__(
        self, plan: Plan, store: Store, make: Callable[[Self], Coroutine[Any, Any, Compilation]]
    ) -> None:
        self.plan = plan
        self.status = Compilation(id=plan.key, state="queued")
        self.ticket = Ticket(foreground=False)
        self.began = False
        self.ended = False
        self.changed = asyncio.Event()
        self.announced = asyncio.Event()
        self._store = store
        self._writing = asyncio.Lock()
        self._result_stored = False
        self._stopping = False
        self.shared = SharedTask(make(self))
        self.shared.task.add_done_callback(self._end)
        self.claims = Claims(plan.key, self.shared, store)
        self.heartbeat = asyncio.create_task(self._beat())

    def stop(self) -> None:
        """For a server that is stopping, which is not its caller's wish."""
        self._stopping = True
        self.shared.task.cancel()

    async def store_status(self, status: Compilation) -> None:
        async with self._writing:
            if not self._result_stored:
                await asyncio.to_thread(status_records.write, self._store, self.plan, status)
                self._result_stored = status.state not in status_records.UNFINISHED

    async def store_status_if_possible(self, status: Compilation) -> None:
        try:
            await self.store_status(status)
        except KilnError as error:
            _log.warning("A compilation's state was not stored. %s", error)

    def report(self, stage: str) -> None:
        if stage != self.status.stage:
            self._publish(Compilation(id=self.status.id, state="running", stage=stage))

    def _end(self, task: asyncio.Task[Compilation]) -> None:
        self.ended = True
        self.announced.set()
        if task.cancelled() and self._stopping:
            self._publish(status_records.abandoned(self.status.id))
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

    async def _beat(self) -> None:
        ended = False
        while not ended:
            await asyncio.wait([self.shared.task], timeout=status_records.HEARTBEAT_SECONDS)
            ended = self.ended
            await self.store_status_if_possible(self.status)
            if not ended:
                await self.claims.collect_withdrawals()
