"""Evicts from a store's directory: to keep it under a size, and to make room on a full disk."""

import contextlib
import math
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from graphkiln.store import scratch, shares
from graphkiln.store.places import SCRATCH, owner_of
from graphkiln.store.shares import LOW_WATER, Entry

_LEAST_FREE_BYTES = 8 << 20
_UNLOCKED_ABANDONED_AFTER_SECONDS = 600
# The kernel stamps files by a clock that lags the one that Python reads.
_CLOCK_SLACK_SECONDS = 0.05


def mark_used(path: str) -> None:
    """Sets the access time alone, so that the modification time still shows a changed file."""
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), os.stat(path).st_mtime_ns))


class SizeBound:
    """Counts what is written, and scans the directory only when the count calls for it."""

    def __init__(self, root: Path, max_bytes: int) -> None:
        self._root = root
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._scanned_bytes: int | None = None
        self._written_at_scan = 0
        self.size = 0

    def enforce(self, total_written: int, spared_since: Callable[[str], float]) -> None:
        """Evicts if needed, except what an owner has used since its `spared_since`."""
        with self._lock:
            written = total_written - self._written_at_scan
            self.size = (self._scanned_bytes or 0) + written
            if (
                self._scanned_bytes is None
                or self.size > self._limit(self.size)
                # Others may share the directory, and only a scan shows their writes.
                or written > self._max_bytes * (1 - LOW_WATER)
            ):
                self.size = self._scanned_bytes = self._sweep(spared_since)
                self._written_at_scan = total_written

    def _limit(self, size: int) -> float:
        """On a disk that fills before the bound is reached, the cache makes room."""
        with contextlib.suppress(OSError):
            return min(self._max_bytes, _usable(size + shutil.disk_usage(self._root).free))
        return self._max_bytes

    def _sweep(self, spared_since: Callable[[str], float]) -> int:
        entries, pending, size = _scan(self._root)
        chosen = shares.victims(
            entries,
            self._limit(size),
            lambda owner: spared_since(owner) - _CLOCK_SLACK_SECONDS,
            pending,
        )
        return size - _evict(chosen)


def make_room(
    root: Path,
    owner: str,
    needed: int,
    spared_since: float,
    *,
    may_take: Callable[[int], bool] = lambda room: True,
    trust_free: bool = True,
) -> bool:
    """For `owner` to write `needed` bytes more. Evicts nothing, and is false, if they cannot fit.

    Only the writer's own running work is spared: another's must not hold more than its share.
    `may_take` can refuse too, given the bytes that the cache holds and the disk has free.
    """
    entries, pending, size = _scan(root)
    free = shutil.disk_usage(root).free if trust_free else 0
    if needed <= free:
        return True
    if not may_take(size + free):
        return False
    pending[owner] += needed
    chosen = shares.victims(
        entries,
        _usable(size + free),
        lambda each: spared_since - _CLOCK_SLACK_SECONDS if each == owner else math.inf,
        pending,
    )
    if free + sum(entry.size for entry in chosen) < needed:
        return False
    _evict(chosen)
    return True


def _usable(room: int) -> float:
    return max(room - _LEAST_FREE_BYTES, room * LOW_WATER)


def _evict(entries: Iterable[Entry]) -> int:
    freed = 0
    for entry in entries:
        with contextlib.suppress(OSError):
            # It may have been used since the scan saw it.
            if os.stat(entry.path).st_atime <= entry.used:
                os.unlink(entry.path)
                freed += entry.size
    return freed


def _scan(root: Path) -> tuple[list[Entry], Counter[str], int]:
    """The entries, what each owner is writing, and the size of it all.

    It removes what killed writers have left.
    """
    entries: list[Entry] = []
    pending: Counter[str] = Counter()
    abandoned_before = time.time() - _UNLOCKED_ABANDONED_AFTER_SECONDS
    for directory, _, names in os.walk(root):
        inside = os.path.relpath(directory, root)
        owner = owner_of(inside + "/")
        for name in names:
            path = os.path.join(directory, name)
            with contextlib.suppress(OSError):
                if inside == SCRATCH:
                    scratch.remove_if_abandoned(path)
                    pending[name.partition(scratch.MARK)[0]] += os.stat(path).st_size
                    continue
                status = os.stat(path)
                if scratch.MARK not in name:
                    entries.append(Entry(status.st_atime, status.st_size, path, owner))
                # obstore writes to NAME#N and renames it, with no lock.
                elif status.st_mtime < abandoned_before:
                    os.unlink(path)
                else:
                    pending[owner] += status.st_size
    return entries, pending, sum(entry.size for entry in entries) + pending.total()
