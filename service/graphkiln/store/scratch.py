"""Files and folders that are in use for as long as their maker holds a lock on them.

The kernel drops a killed process's locks, so any other can tell what it left from what is live.
"""

import contextlib
import fcntl
import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

MARK = "#"
"""In the name of every file that is still being written, as in obstore's."""
_FOLDER_PREFIX = "graphkiln-run-"


def new_file(folder: Path, label: str) -> io.FileIO:
    """Its name is `label`, the mark and a random part. Closing it gives it up."""
    while True:
        file = io.FileIO(os.path.join(folder, f"{label}{MARK}{uuid.uuid4().hex}"), "x+")
        if _hold(file.fileno(), file.name):
            return file
        file.close()


@contextlib.contextmanager
def temporary_folder() -> Iterator[str]:
    """In the system's folder for such things, from which it first clears the abandoned ones."""
    for each in Path(tempfile.gettempdir()).glob(_FOLDER_PREFIX + "*"):
        remove_if_abandoned(str(each))
    while True:
        path = tempfile.mkdtemp(prefix=_FOLDER_PREFIX)
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY)
            if _hold(descriptor, path):
                break
            os.close(descriptor)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)
        os.close(descriptor)


def remove_if_abandoned(path: str) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        # Shared, since NFS gives an exclusive lock only to a writer.
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if os.path.isdir(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def _hold(descriptor: int, path: str) -> bool:
    """False if it was taken for abandoned in the moment before the lock."""
    # Where there are no locks, nothing is ever taken for abandoned either.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return os.path.exists(path)
