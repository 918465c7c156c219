"""Writes to the disk under a store, and evicts when a write finds it full."""

import contextlib
import errno
import functools
import io
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from graphkiln.store import eviction, scratch
from graphkiln.store.faults import NoRoom
from graphkiln.store.places import SCRATCH, Place

T = TypeVar("T")

_FULL = (errno.ENOSPC, errno.EDQUOT)
_OPEN_ENDED_PART = 0.25
"""Of the cache's room. A write of unknown length evicts no further, as it may never fit."""


class Disk:
    def __init__(self, place: Place) -> None:
        self.place = place
        self._opened_at = time.time()
        self._running: list[tuple[str, float]] = []
        self._evicting = threading.Lock()

    @contextlib.contextmanager
    def sparing(self, owner: str) -> Iterator[None]:
        """What the owner uses during this block is not evicted by this process during it."""
        work = (owner, time.time())
        self._running.append(work)
        try:
            yield
        finally:
            self._running.remove(work)

    def spared_since(self, owner: str) -> float:
        if self.place.for_tasks:
            return self._opened_at
        starts = (start for each, start in self._running.copy() if each == owner)
        return min(starts, default=time.time())

    def make_room(
        self, owner: str, needed: int, open_ended_size: int = 0, trust_free: bool = True
    ) -> bool:
        """`open_ended_size` is what a write of unknown length has reached."""
        # Beside a bucket there are only scratch files, and any entries are another server's.
        if self.place.url:
            return False
        with self._evicting:
            return eviction.make_room(
                self.place.root,
                owner,
                needed,
                self.spared_since(owner),
                may_take=lambda room: open_ended_size <= room * _OPEN_ENDED_PART,
                trust_free=trust_free,
            )


class Draft:
    """A scratch file, which becomes an entry by being moved. `close` removes it otherwise."""

    def __init__(self, disk: Disk, owner: str) -> None:
        self._disk = disk
        self._owner = owner
        self._file = self._with_room(self._create, 1)
        # A cancelled caller closes it while a thread may still be using its descriptor.
        self._in_use = threading.Lock()
        self.size = 0

    def append(self, content: bytes, total: int | None) -> None:
        """`total` is the length that the file will have, if that is known."""
        rest, end = memoryview(content), self.size + len(content)
        while rest:
            written = self._with_room(
                functools.partial(self._write, rest),
                max(total or 0, end) - self.size,
                open_ended_size=end if total is None else 0,
            )
            self.size += written
            rest = rest[written:]

    def pieces(self, size: int) -> Iterator[bytes]:
        for start in range(0, self.size, size):
            with self._in_use:
                piece = os.pread(self._file.fileno(), size, start)
            yield piece

    def move_to(self, path: str) -> None:
        def move() -> None:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(self._file.name, path)

        self._with_room(move, 1)

    def close(self) -> None:
        if not self._disk.place.url:
            with contextlib.suppress(OSError):
                os.unlink(self._file.name)
        with contextlib.suppress(OSError), self._in_use:
            self._file.close()

    def _write(self, content: memoryview) -> int:
        with self._in_use:
            return self._file.write(content)

    def _create(self) -> io.FileIO:
        place = self._disk.place
        place.make_root()
        if place.url:
            # Not in the system's folder, which may be held in memory.
            return tempfile.TemporaryFile(buffering=0, dir=place.root)
        (place.root / SCRATCH).mkdir(exist_ok=True)
        return scratch.new_file(place.root / SCRATCH, self._owner)

    def _with_room(self, write: Callable[[], T], needed: int, open_ended_size: int = 0) -> T:
        # At last the disk's own figure is doubted: it shows neither a quota nor a lack of inodes.
        for trust_free in (True, True, False, None):
            try:
                return write()
            except OSError as error:
                if error.errno not in _FULL:
                    raise
            if trust_free is None or not self._disk.make_room(
                self._owner, needed, open_ended_size, trust_free
            ):
                break
        raise NoRoom(
            "The cache's disk has no space left, and evicting what may be evicted would not make "
            "enough."
        )
