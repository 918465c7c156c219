"""How much memory this process may use, which in a container is less than the machine has."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil


def usable_memory_bytes(root: Path = Path("/")) -> int:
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
