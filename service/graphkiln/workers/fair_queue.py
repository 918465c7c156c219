"""Who gets a worker next: tenants take turns, and each puts its foreground work first."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

_KEPT_SECONDS = 0.05

IsForeground = Callable[[], bool]
"""Asked at each turn, since someone may begin to wait for a task that is already queued."""


def always_foreground() -> bool:
    return True


@dataclass(eq=False)
class Turn:
    is_foreground: IsForeground
    started_at: float = 0
    given: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Line:
    """One tenant's tasks."""

    waiting: list[Turn] = field(default_factory=list)
    running: list[Turn] = field(default_factory=list)
    finished_seconds: float = 0
    kept: asyncio.TimerHandle | None = None
    """Set while an idle worker is kept for it."""

    @property
    def is_empty(self) -> bool:
        return not self.waiting and not self.running

    def first(self) -> Turn:
        return next((each for each in self.waiting if each.is_foreground()), self.waiting[0])

    def worker_seconds(self, now: float) -> float:
        return self.finished_seconds + sum(now - each.started_at for each in self.running)

    def rank(self, now: float) -> tuple[int, float]:
        return len(self.running), self.worker_seconds(now)

    def start(self, turn: Turn) -> None:
        self.waiting.remove(turn)
        self.running.append(turn)
        turn.started_at = time.monotonic()
        turn.given.set()

    def leave(self, turn: Turn) -> None:
        if turn.given.is_set():
            self.running.remove(turn)
            self.finished_seconds += time.monotonic() - turn.started_at
        else:
            self.waiting.remove(turn)


class FairQueue:
    """A free worker goes to the tenant that holds the fewest, then that has had the least time.

    Time is counted as in start-time fair queueing: a tenant earns no credit while it asks for
    nothing, and owes nothing for what it used while nobody else asked.
    """

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._lines: dict[str, Line] = {}
        """Kept when empty, or a tenant would shed its debt between two tasks. Tenants are few."""
        self._clock = 0.0
        """The worker seconds with which a tenant starts when it begins to wait."""

    @contextlib.asynccontextmanager
    async def turn(
        self, tenant: str, is_foreground: IsForeground, is_followed: bool = False
    ) -> AsyncIterator[None]:
        """After a task that `is_followed` by another, the worker waits a moment for that one.

        Or a request would wait for a stranger's task between every two of its own.
        """
        line, turn = self._lines.setdefault(tenant, Line()), Turn(is_foreground)
        now = time.monotonic()
        if not any(each.waiting for each in self._lines.values()):
            self._clock = max(each.worker_seconds(now) for each in self._lines.values())
        if not line.waiting:
            line.finished_seconds += max(self._clock - line.worker_seconds(now), 0)
        line.waiting.append(turn)
        self._end_keeping(line)
        try:
            await turn.given.wait()
            yield
        finally:
            line.leave(turn)
            if turn.given.is_set() and is_followed and self._would_be_next(line):
                loop = asyncio.get_running_loop()
                line.kept = loop.call_later(_KEPT_SECONDS, self._end_keeping, line)
            else:
                self._free += turn.given.is_set()
                self._give_turns()

    def _would_be_next(self, line: Line) -> bool:
        now = time.monotonic()
        ranks = [each.rank(now) for each in self._lines.values() if each.waiting]
        return bool(ranks) and line.kept is None and line.rank(now) < min(ranks)

    def _end_keeping(self, line: Line) -> None:
        if line.kept is not None:
            line.kept.cancel()
            line.kept = None
            self._free += 1
        self._give_turns()

    def _give_turns(self) -> None:
        now = time.monotonic()
        while self._free and (lines := [each for each in self._lines.values() if each.waiting]):
            line = min(lines, key=lambda each: each.rank(now))
            self._clock = max(self._clock, min(each.worker_seconds(now) for each in lines))
            self._free -= 1
            line.start(line.first())
