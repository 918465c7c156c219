"""Shares a fleet between tenants, through the priority with which each task enters Dask.

Dask cannot change a task's priority later. So a front end gives it only a window of each tenant's
tasks, and the fuller that window, the later a task's priority says that it is due. Due times are
by the wall clock, so those of all front ends compare, and no task is passed over for long.
"""

import contextlib
import time
from collections.abc import AsyncIterator, Callable

from graphkiln.workers.fair_queue import IsForeground, Line, Turn

_WINDOW_TASKS_PER_WORKER = 2
"""One to run and one to follow it, so that no worker idles for a round trip."""
_FULL_WINDOW_DELAY_SECONDS = 120
_BACKGROUND_DELAY_SECONDS = 1


class Priorities:
    def __init__(self, workers_for: Callable[[str], int]) -> None:
        """`workers_for` takes the name of a task's resource."""
        self._workers_for = workers_for
        self._lines: dict[tuple[str, str], Line] = {}

    @property
    def held_back(self) -> int:
        return sum(len(line.waiting) for line in self._lines.values())

    @contextlib.asynccontextmanager
    async def turn(self, tenant: str, need: str, is_foreground: IsForeground) -> AsyncIterator[int]:
        """Waits for room in the tenant's window, and gives a priority: the higher, the sooner."""
        line, turn = self._lines.setdefault((tenant, need), Line()), Turn(is_foreground)
        line.waiting.append(turn)
        self.give_turns()
        try:
            await turn.given.wait()
            others = _rivals(line, turn) - 1
            delay = _FULL_WINDOW_DELAY_SECONDS * others / self._window(need)
            delay += 0 if is_foreground() else _BACKGROUND_DELAY_SECONDS
            yield -round((time.time() + delay) * 1000)
        finally:
            line.leave(turn)
            if line.is_empty:
                del self._lines[tenant, need]
            self.give_turns()

    def give_turns(self) -> None:
        """Call it when workers have joined."""
        for (_, need), line in self._lines.items():
            while line.waiting and _rivals(line, turn := line.first()) < self._window(need):
                line.start(turn)

    def _window(self, need: str) -> int:
        return _WINDOW_TASKS_PER_WORKER * max(self._workers_for(need), 1)


def _rivals(line: Line, turn: Turn) -> int:
    """The tenant's tasks in Dask, without the background ones if this one goes before them."""
    if turn.is_foreground():
        return sum(each.is_foreground() for each in line.running)
    return len(line.running)
