"""Remembers the tasks that end their workers, so that one graph cannot keep doing it."""

import asyncio
import contextlib
import json
import math
import time
from dataclasses import asdict, dataclass

from graphkiln.errors import KilnError
from graphkiln.settings import Limits
from graphkiln.store.store import Store, StoreUnavailable
from graphkiln.tasks.task import Task
from graphkiln.workers.metrics import TaskMetrics

MOST_CRASHES = 3
_REMEMBERED_SECONDS = 900
_TABLE = "quarantine"


class Refused(KilnError):
    """The same work has ended too many workers lately."""

    code = "FAILED_PRECONDITION"


@dataclass(frozen=True)
class _Entry:
    crashes: int
    cause: str
    until: float
    limits: str
    """Those in force at the time, so that raising one lifts the refusal; empty if unknown."""


class Quarantine:
    def __init__(self, store: Store, metrics: TaskMetrics, limits: Limits | None = None) -> None:
        self._store = store
        self._metrics = metrics
        self._limits = repr(limits) if limits else ""

    async def check(self, task: Task) -> int:
        """Returns how many workers the task has ended lately, unless that is too many."""
        stored = await asyncio.to_thread(self._store.get_record, _TABLE, task.name)
        if stored is None:
            return 0
        entry = _Entry(**json.loads(stored))
        if entry.until < time.time() or entry.limits not in ("", self._limits):
            return 0
        self._refuse_if_out(entry)
        return entry.crashes

    async def note(self, task: Task, crashes: int, cause: str) -> None:
        """Records that the task has now ended `crashes` workers, and raises if that is too many."""
        entry = _Entry(crashes, cause, time.time() + _REMEMBERED_SECONDS, self._limits)
        record = json.dumps(asdict(entry)).encode()
        with contextlib.suppress(StoreUnavailable):
            await asyncio.to_thread(self._store.put_record, _TABLE, task.name, record)
        self._refuse_if_out(entry)

    def _refuse_if_out(self, entry: _Entry) -> None:
        if entry.crashes >= MOST_CRASHES:
            self._metrics.refused_graphs.inc()
            minutes = math.ceil((entry.until - time.time()) / 60)
            raise Refused(
                f"{entry.cause} This work has ended {entry.crashes} workers, "
                f"so it is refused for the next {minutes} min."
            )
