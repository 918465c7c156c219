"""Plain objects by path, on a disk or in a bucket. Every fault is a StoreUnavailable."""

import contextlib
import json
import os
import threading
import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

from obstore.exceptions import AlreadyExistsError
from obstore.exceptions import BaseError as ObstoreError

from graphkiln.errors import KilnError
from graphkiln.store import eviction
from graphkiln.store.places import Place

if TYPE_CHECKING:
    from obstore import ObjectMeta

UPLOADS = "uploads/"
"""All that a front end writes is under this prefix."""
USES = f"{UPLOADS}uses"
"""Lists of the paths that were read, since a bucket keeps no access times."""

_SECONDS_BETWEEN_USE_LISTS = 60
_SLOW_FAILURE_SECONDS = 1.5
_PAUSE_SECONDS = 1.0

Stamp = tuple[int, int, int] | None


class StoreUnavailable(KilnError):
    """The store cannot be read or written, as when its disk is full."""

    code = "UNAVAILABLE"


@contextlib.contextmanager
def reporting_io_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ObstoreError) as error:
        cause = str(error).partition("\n")[0]
        raise StoreUnavailable(f"The cache cannot be used: {cause}") from error


class Objects:
    def __init__(self, place: Place) -> None:
        self.remote = bool(place.url)
        self.bytes_written = 0
        self._root = str(place.root)
        self._paused_until = 0.0
        self._lock = threading.Lock()
        self._used: set[str] = set()
        self._uses_listed_at = time.monotonic()
        with reporting_io_errors():
            self._backend = place.open()

    def get(self, path: str) -> bytes | None:
        with self._calling(), contextlib.suppress(FileNotFoundError):
            return bytes(self._backend.get(path).bytes())
        return None

    def get_range(self, path: str, start: int, end: int) -> bytes | None:
        with self._calling(), contextlib.suppress(FileNotFoundError):
            return bytes(self._backend.get_range(path, start=start, end=end))
        return None

    def head(self, path: str) -> "ObjectMeta | None":
        with self._calling(), contextlib.suppress(FileNotFoundError):
            return self._backend.head(path)
        return None

    def list(self, prefix: str | None = None, after: str | None = None) -> "Iterator[ObjectMeta]":
        with self._calling():
            for page in self._backend.list(prefix, offset=after, chunk_size=1000):
                yield from page

    def put(self, path: str, content: bytes | Iterator[bytes], size: int) -> None:
        with self._calling():
            self._backend.put(path, content, max_concurrency=2)
        with self._lock:
            self.bytes_written += size
        if not self.remote:
            self.mark_used(path)

    def claim(self, path: str) -> bool:
        """Makes an empty object. True for only one of those who try."""
        with self._calling(), contextlib.suppress(AlreadyExistsError):
            self._backend.put(path, b"", mode="create")
            return True
        return False

    def delete(self, path: str) -> None:
        with self._calling(), contextlib.suppress(FileNotFoundError):
            self._backend.delete(path)

    def stamp(self, path: str) -> Stamp:
        """Changes when the file does. For a disk only."""
        try:
            status = os.stat(f"{self._root}/{path}")
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def mark_used(self, path: str) -> None:
        if not self.remote:
            eviction.mark_used(f"{self._root}/{path}")
            return
        with self._lock:
            self._used.add(path)
            if time.monotonic() - self._uses_listed_at < _SECONDS_BETWEEN_USE_LISTS:
                return
            used, self._used, self._uses_listed_at = self._used, set(), time.monotonic()
        listed = json.dumps(sorted(used)).encode()
        with contextlib.suppress(StoreUnavailable):
            self.put(f"{USES}/{uuid.uuid4().hex}", listed, len(listed))

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        """After a timeout, the calls that queued behind it fail at once, not each in its turn."""
        started = time.monotonic()
        if started < self._paused_until:
            raise StoreUnavailable("The cache cannot be used: its server does not answer.")
        try:
            with reporting_io_errors():
                yield
        except StoreUnavailable:
            if self.remote and time.monotonic() - started > _SLOW_FAILURE_SECONDS:
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
            raise
