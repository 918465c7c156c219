"""Work that is done once for everyone who wants it, and stopped when nobody does."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from graphkiln.errors import JobError

T = TypeVar("T")


class SharedTask(Generic[T]):
    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self.task = asyncio.create_task(work)
        self._claims = 0
        # Its last waiter may leave just as it fails, and asyncio would log the unread error.
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())

    @property
    def joinable(self) -> bool:
        return not self.task.done() and not self.task.cancelling()

    def claim(self) -> None:
        self._claims += 1

    def release(self) -> None:
        self._claims -= 1
        if not self._claims:
            self.task.cancel()

    async def wait(self) -> T:
        """Holds a claim while it waits."""
        self.claim()
        try:
            await asyncio.wait([self.task])
        finally:
            self.release()
        if self.task.cancelled():
            raise JobError("UNAVAILABLE", "The server is stopping.")
        return self.task.result()


class SingleFlight(Generic[T]):
    def __init__(self) -> None:
        self._running: dict[str, SharedTask[T]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._running and self._running[key].joinable

    async def run(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Calls `work` unless a call with this key is still running, and returns its result."""
        if key not in self:
            shared = self._running[key] = SharedTask(work())
            shared.task.add_done_callback(lambda _: self._forget(key, shared))
        return await self._running[key].wait()

    def _forget(self, key: str, shared: SharedTask[T]) -> None:
        if self._running.get(key) is shared:
            del self._running[key]
