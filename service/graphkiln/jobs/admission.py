"""Bounds the queue. A cache hit runs no task, so it is never refused."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from graphkiln.jobs.engine import Engine, EngineView, Offer, Progress, Task
from graphkiln.jobs.failures import Overloaded
from graphkiln.jobs.metrics import JobMetrics

_LONGEST_RETRY_SECONDS = 60
_WEIGHT_OF_LATEST = 0.2


@dataclass
class _Ticket:
    admitted: bool = False


_ticket: ContextVar[_Ticket | None] = ContextVar("ticket", default=None)


@contextlib.contextmanager
def one_request() -> Iterator[None]:
    """Once a task begun inside this block is admitted, so are the rest."""
    token = _ticket.set(_Ticket())
    try:
        yield
    finally:
        _ticket.reset(token)


class BoundedEngine(EngineView):
    def __init__(self, engine: Engine, max_queue: int, metrics: JobMetrics) -> None:
        super().__init__(engine)
        self._max_queue = max_queue
        self._metrics = metrics
        self._unfinished = 0
        # With its wait, a task's time is about how long the whole queue takes to turn over.
        self._usual_seconds = 1.0

    def check_room(self) -> None:
        if self._unfinished >= self.capacity + self._max_queue:
            self._metrics.rejected_tasks.inc()
            raise Overloaded(min(math.ceil(self._usual_seconds), _LONGEST_RETRY_SECONDS))

    async def run(
        self, task: Task, progress: Progress | None = None, offer: Offer | None = None
    ) -> bytes:
        ticket = _ticket.get() or _Ticket()
        if not ticket.admitted:
            self.check_room()
        ticket.admitted = True
        started = time.monotonic()
        self._unfinished += 1
        try:
            record = await self._engine.run(task, progress, offer)
        finally:
            self._unfinished -= 1
        seconds = time.monotonic() - started
        self._usual_seconds += (seconds - self._usual_seconds) * _WEIGHT_OF_LATEST
        return record
