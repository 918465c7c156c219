"""Bounds the queue. A cache hit runs no task, so it is never refused."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from graphkiln.tasks.failures import Overloaded
from graphkiln.workers.engine import Engine
from graphkiln.workers.metrics import TaskMetrics

_LONGEST_RETRY_SECONDS = 60
_WEIGHT_OF_LATEST = 0.2


@dataclass
class Ticket:
    """One request's. Once a task with it is let in, so are the rest."""

    admitted: bool = False


class QueueLimit:
    def __init__(self, engine: Engine, max_queue: float, metrics: TaskMetrics) -> None:
        self._engine = engine
        self._max_queue = max_queue
        self._metrics = metrics
        self._unfinished = 0
        # With its wait, a task's time is about how long the whole queue takes to turn over.
        self._usual_seconds = 1.0

    def check_room(self) -> None:
        if self._unfinished >= self._engine.capacity + self._max_queue:
            self._metrics.rejected_tasks.inc()
            raise Overloaded(min(math.ceil(self._usual_seconds), _LONGEST_RETRY_SECONDS))

    @contextlib.contextmanager
    def admitting(self, ticket: Ticket) -> Iterator[None]:
        """Around one task's wait and run."""
        if not ticket.admitted:
            self.check_room()
        ticket.admitted = True
        started = time.monotonic()
        self._unfinished += 1
        try:
            yield
        finally:
            self._unfinished -= 1
        seconds = time.monotonic() - started
        self._usual_seconds += (seconds - self._usual_seconds) * _WEIGHT_OF_LATEST
