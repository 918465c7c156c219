"""Plain objects by path, on a disk or in a bucket. Every fault is a StoreUnavailable."""

import contextlib
import functools
import json
import os
import threading
import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

from obstore.exceptions import AlreadyExistsError

from graphkiln.store import eviction
from graphkiln.store.disk import Disk, Draft
from graphkiln.store.faults import StoreUnavailable, reporting_io_errors
from graphkiln.store.places import UPLOADS, Place, owner_of

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import LocalStore, S3Store

USES = f"{UPLOADS}uses"
"""Lists of the paths that were read, since a bucket keeps no access times."""

RANGE_BYTES = 4 << 20
_SENT_PIECE_BYTES = 1 << 20
_SECONDS_BETWEEN_USE_LISTS = 60
_SLOW_FAILURE_SECONDS = 1.5
_PAUSE_SECONDS = 1.0

Stamp = tuple[int, int, int] | None


class Objects:
    def __init__(self, place: Place) -> None:
        self.remote = bool(place.url)
        self.bytes_written = 0
        self.disk = Disk(place)
        self._place = place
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

    def pieces(self, path: str, size: int) -> Iterator[bytes]:
        """They are empty once the object is gone."""
        # By ranges, so that one timeout suits every size, and as obstore streams a file slowly.
        for start in range(0, size, RANGE_BYTES):
            piece, end = b"", min(start + RANGE_BYTES, size)
            with self._calling(), contextlib.suppress(FileNotFoundError):
                piece = bytes(self._backend.get_range(path, start=start, end=end))
            yield piece

    def head(self, path: str) -> "ObjectMeta | None":
        with self._calling(), contextlib.suppress(FileNotFoundError):
            return self._backend.head(path)
        return None

    def list(self, prefix: str | None = None, after: str | None = None) -> "Iterator[ObjectMeta]":
        with self._calling():
            for page in self._backend.list(prefix, offset=after, chunk_size=1000):
                yield from page

    def put(self, path: str, content: bytes) -> None:
        if self.remote:
            self._send(path, content, len(content))
            return
        with reporting_io_errors(), contextlib.closing(Draft(self.disk, owner_of(path))) as draft:
            draft.append(content, len(content))
            self.put_draft(path, draft)

    def put_draft(self, path: str, draft: Draft) -> None:
        if not self.remote:
            # It is copied after all if its folder was deleted, or the entry's is on another disk.
            with contextlib.suppress(OSError):
                draft.move_to(f"{self._root}/{path}")
                self._note_written(path, draft.size)
                return
        self._send(path, draft.pieces(_SENT_PIECE_BYTES), draft.size)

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
            self.put(f"{USES}/{uuid.uuid4().hex}", listed)

    @functools.cached_property
    def _writer(self) -> "LocalStore | S3Store":
        return self._place.open(to_write=True) if self._place.for_tasks else self._backend

    def _send(self, path: str, content: bytes | Iterator[bytes], size: int) -> None:
        with self._calling():
            self._writer.put(path, content, max_concurrency=2)
        self._note_written(path, size)

    def _note_written(self, path: str, size: int) -> None:
        with self._lock:
            self.bytes_written += size
        if not self.remote:
            self.mark_used(path)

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
            has_a_queue = self.remote and not self._place.for_tasks
            if has_a_queue and time.monotonic() - started > _SLOW_FAILURE_SECONDS:
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
            raise
