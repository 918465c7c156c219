"""Keeps the store's directory under a size, by deleting what was used longest ago."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

LOW_WATER = 0.9
_LEAST_FREE_BYTES = 8 << 20
_ABANDONED_AFTER_SECONDS = 3600
# The kernel stamps files by a clock that lags the one that Python reads.
_CLOCK_SLACK_SECONDS = 0.05


class _Entry(NamedTuple):
    used: float
    size: int
    path: str


def mark_used(path: str) -> None:
    """Sets the access time alone, so that the modification time still shows a changed file."""
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), os.stat(path).st_mtime_ns))


class SizeBound:
    """Counts what is written, and scans the directory only when the count says that it is full."""

    def __init__(self, root: Path, max_bytes: int) -> None:
        self._root = root
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._scanned_bytes: int | None = None
        self._written_at_scan = 0
        self.size = 0

    def enforce(self, total_written: int, spare_since: float) -> None:
        """Evicts if needed, except entries used since `spare_since`, which running work needs."""
        with self._lock:
            self.size = (self._scanned_bytes or 0) + total_written - self._written_at_scan
            if self._scanned_bytes is None or self.size > self._limit(self.size):
                self.size = self._scanned_bytes = self._sweep(spare_since - _CLOCK_SLACK_SECONDS)
                self._written_at_scan = total_written

    def _limit(self, size: int) -> int:
        """On a disk that fills before the bound is reached, the cache makes room."""
        with contextlib.suppress(OSError):
            free = shutil.disk_usage(self._root).free
            return min(self._max_bytes, size + free - _LEAST_FREE_BYTES)
        return self._max_bytes

    def _sweep(self, spare_since: float) -> int:
        entries = sorted(self._scan())
        size = sum(entry.size for entry in entries)
        limit = self._limit(size)
        if size <= limit:
            return size
        for entry in entries:
            if size <= limit * LOW_WATER or entry.used >= spare_since:
                break
            with contextlib.suppress(OSError):
                # It may have been used since the scan saw it.
                if os.stat(entry.path).st_atime < spare_since:
                    os.unlink(entry.path)
                    size -= entry.size
        return size

    def _scan(self) -> Iterator[_Entry]:
        abandoned_before = time.time() - _ABANDONED_AFTER_SECONDS
        for directory, _, names in os.walk(self._root):
            for name in names:
                path = os.path.join(directory, name)
                with contextlib.suppress(OSError):
                    status = os.stat(path)
                    # obstore writes to NAME#N and renames it; a killed writer leaves that behind.
                    if "#" not in name:
                        yield _Entry(status.st_atime, status.st_size, path)
                    elif status.st_mtime < abandoned_before:
                        os.unlink(path)
