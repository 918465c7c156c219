"""Bounds the queue. A cache hit runs no task, so it is never refused."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from graphkiln.tasks.failures import Overloaded
from graphkiln.workers.engine import Engine
from graphkiln.workers.metrics import TaskMetrics

_LONGEST_RETRY_SECONDS = 60
_WEIGHT_OF_LATEST = 0.2


@dataclass(eq=False)
class Ticket:
    """One request's. Once a task with it is let in, so are the rest."""

    foreground: bool = True
    """Whether someone is held up until the request ends."""
    admitted: bool = False


class QueueLimit:
    """A full queue still has room for whoever holds less than an equal share of it.

    A tenant's foreground and background work have a share each.
    """

    def __init__(self, engine: Engine, max_queue: float, metrics: TaskMetrics) -> None:
        self._engine = engine
        self._max_queue = max_queue
        self._metrics = metrics
        self._unfinished: Counter[tuple[str, bool]] = Counter()
        # With its wait, a task's time is about how long the whole queue takes to turn over.
        self._usual_seconds = 1.0

    def check_room(self, tenant: str, foreground: bool) -> None:
        limit = self._engine.capacity + self._max_queue
        if self._unfinished.total() < limit:
            return
        holder = tenant, foreground
        if self._unfinished[holder] >= limit // len({holder, *+self._unfinished}):
            self._metrics.rejected_tasks.inc()
            raise Overloaded(min(math.ceil(self._usual_seconds), _LONGEST_RETRY_SECONDS))

    @contextlib.contextmanager
    def admitting(self, tenant: str, ticket: Ticket) -> Iterator[None]:
        """Around one task's wait and run."""
        holder = tenant, ticket.foreground
        if not ticket.admitted:
            self.check_room(*holder)
        ticket.admitted = True
        started = time.monotonic()
        self._unfinished[holder] += 1
        try:
            yield
        finally:
            self._unfinished[holder] -= 1
        seconds = time.monotonic() - started
        self._usual_seconds += (seconds - self._usual_seconds) * _WEIGHT_OF_LATEST
