"""How much memory this process may use, and how it gives memory back."""

import contextlib
import ctypes
import threading
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_SECONDS_BETWEEN_TRIMS = 1


def return_freed_memory() -> None:
    """For a process whose many threads pass large buffers around. Call it before they start.

    glibc would otherwise keep what each thread once held, in up to eight heaps for each core.
    """
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):
        return  # It is not glibc.
    libc.mallopt(_M_MMAP_THRESHOLD, 512 << 10)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 << 20)
    libc.mallopt(_M_ARENA_MAX, 2)

    # gRPC reads ahead into small buffers, which leave holes that only a trim gives back.
    def trim() -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_TRIMS)
            libc.malloc_trim(ctypes.c_size_t(0))

    threading.Thread(target=trim, name="trim-memory", daemon=True).start()


def usable_memory_bytes(root: Path = Path("/")) -> int:
    """In a container it is less than the machine has."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files(root):
        # A group without a limit has no such file, or the word `max` in it.
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """Those of this process's control group and of the groups above it, in either version."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for each in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / each / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / each / "memory.limit_in_bytes"
