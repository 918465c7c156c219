"""Reads and writes the cache. Any number of processes may share one directory or bucket."""

import contextlib
import copy
import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

from graphkiln.errors import NotFound
from graphkiln.store.digests import check_digest, digest_of, is_digest, timed_key
from graphkiln.store.faults import StoreUnavailable
from graphkiln.store.objects import RANGE_BYTES, Objects, Stamp
from graphkiln.store.places import UPLOADS, Place, owner_of, tenant_prefix
from graphkiln.store.spool import Spool

__all__ = [
    "CHUNK_BYTES",
    "Place",
    "Store",
    "StoreUnavailable",
    "missing_blob",
]

A = TypeVar("A")
B = TypeVar("B")

CHUNK_BYTES = 1 << 20
_BLOBS = "blobs"
_CHECKSUM_BYTES = 64
_MOST_REMEMBERED = 20_000
_PARALLEL_READS = 32

_log = logging.getLogger(__name__)


class Store:
    """Writes are atomic, and reads are checked: a damaged entry counts as absent.

    Workers write its blobs and records. A front end writes only to `uploads`.
    """

    def __init__(self, place: Path | Place) -> None:
        self.place = place if isinstance(place, Place) else Place(place)
        self.root = self.place.root
        self.on_damage: Callable[[], None] = lambda: None
        self._objects = Objects(self.place)
        self._readers = ThreadPoolExecutor(_PARALLEL_READS)
        self._prefix = ""
        self._checked_etags: dict[str, str | None] = {}
        self._stamps: dict[str, Stamp] | None = None
        self._peeking = False

    def for_tenant(self, name: str) -> Self:
        """A view that shares no entry with another tenant's. The empty name is the root."""
        view = copy.copy(self)
        view._prefix = tenant_prefix(name)
        return view

    @property
    def uploads(self) -> Self:
        """The part that front ends write, whose records are never taken for a worker's."""
        view = copy.copy(self)
        view._prefix = UPLOADS + self._prefix
        return view

    def watching(self) -> Self:
        """A view that notes what is read through it, for `looks_unchanged`."""
        view = copy.copy(self)
        view._stamps = None if self._objects.remote else {}
        return view

    def peeking(self) -> Self:
        """A view that delays nothing's eviction, and whose `has_blob` hashes nothing."""
        view = copy.copy(self)
        view._peeking = True
        return view

    def looks_unchanged(self, most_files: int) -> bool:
        """Uses again what was read. Always true in a bucket, or past `most_files`."""
        if self._stamps is None or len(self._stamps) > most_files:
            return True
        for path, stamp in self._stamps.items():
            if self._objects.stamp(path) != stamp:
                return False
            self._objects.mark_used(path)
        return True

    @property
    def bytes_written(self) -> int:
        """Through any of its views."""
        return self._objects.bytes_written

    def sparing(self) -> contextlib.AbstractContextManager[None]:
        """What this tenant uses during the block is not evicted by this process during it."""
        return self._objects.disk.sparing(owner_of(self._prefix))

    def spared_since(self, owner: str) -> float:
        return self._objects.disk.spared_since(owner)

    def put_blob(self, content: bytes) -> str:
        digest = digest_of(content)
        try:
            is_there = self.has_blob(digest)
        except StoreUnavailable:
            if not self.place.for_tasks:
                raise
            is_there = False  # A task's write is tried for longer than this look.
        if not is_there:
            self._objects.put(self._path(_BLOBS, digest), content)
        return digest

    def put_blob_file(self, digest: str, file: Spool) -> bool:
        """Stores a scratch file that has this digest. False if it was there."""
        if self.has_blob(digest):
            return False
        whole = file.finish()
        if isinstance(whole, bytes):
            self._objects.put(self._path(_BLOBS, digest), whole)
        else:
            self._objects.put_draft(self._path(_BLOBS, digest), whole)
        return True

    def scratch_file(self, expected_bytes: int | None = None) -> "contextlib.closing[Spool]":
        return contextlib.closing(Spool(self._objects.disk, owner_of(self._prefix), expected_bytes))

    def read_blob(self, digest: str) -> bytes:
        """An upload will do, since the digest vouches for the bytes."""
        for part in (self, self.uploads):
            path = part._path(_BLOBS, digest)
            if (meta := self._objects.head(path)) is None:
                continue
            content = b"".join(self._objects.pieces(path, meta["size"]))
            if digest_of(content) == digest:
                self._objects.mark_used(path)
                return content
            self._discard(path)
        raise missing_blob(digest)

    def open_blob(self, digest: str) -> tuple[int, Iterator[bytes]]:
        """Returns a blob's size and chunks. It is hashed first, so no wrong byte is ever sent."""
        for part in (self, self.uploads):
            path = part._path(_BLOBS, digest)
            meta = self._objects.head(path)
            if meta and (chunks := self._verify(path, digest, meta["size"], meta["e_tag"])):
                self._objects.mark_used(path)
                return meta["size"], chunks
        raise missing_blob(digest)

    def has_blob(self, digest: str) -> bool:
        """Whether the blob is there and whole. It is hashed again only if it has changed."""
        path = self._path(_BLOBS, digest)
        self._watch(path)
        meta = self._objects.head(path)
        if meta is None or self._peeking:
            return meta is not None
        self._objects.mark_used(path)
        if meta["e_tag"] is not None and meta["e_tag"] == self._checked_etags.get(path):
            return True
        return self._verify(path, digest, meta["size"], meta["e_tag"]) is not None

    def has_input(self, digest: str) -> bool:
        """Whether `read_blob` would find it."""
        return self.uploads.has_blob(digest) or self.has_blob(digest)

    def put_record(self, table: str, key: str, value: bytes) -> None:
        stored = _checksum(key, value) + value
        self._objects.put(self._path(table, key), stored)

    def get_record(self, table: str, key: str) -> bytes | None:
        path = self._path(table, key)
        self._watch(path)
        stored = self._objects.get(path)
        if stored is None:
            return None
        checksum, value = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(key, value):
            self._discard(path)
            return None
        if not self._peeking:
            self._objects.mark_used(path)
        return value

    def delete_record(self, table: str, key: str) -> None:
        self._objects.delete(self._path(table, key))

    def record_keys(self, table: str, since: int) -> list[str]:
        """A table's `timed_key`s, in order. On S3, earlier ones add nothing to the cost."""
        listed = self._objects.list(self._prefix + table, self._path(table, timed_key(since)))
        return sorted(filter(is_digest, (each["path"].rpartition("/")[2] for each in listed)))

    def map(self, read: Callable[[A], B], items: Iterable[A]) -> list[B]:
        """Does many reads, side by side if each is a round trip."""
        items = list(items)
        if not self._objects.remote or len(items) < 2:
            return [read(item) for item in items]
        return list(self._readers.map(read, items))

    def _path(self, table: str, key: str) -> str:
        check_digest(key)
        return f"{self._prefix}{table}/{key[:2]}/{key}"

    def _watch(self, path: str) -> None:
        if self._stamps is not None:
            self._stamps.setdefault(path, self._objects.stamp(path))

    def _verify(
        self, path: str, digest: str, size: int, etag: str | None
    ) -> Iterator[bytes] | None:
        """Hashes a blob, and if it is whole, returns its chunks."""
        hasher = hashlib.sha256()
        milestones = []
        piece = b""
        for piece in self._objects.pieces(path, size):
            hasher.update(piece)
            milestones.append(hasher.digest())
        if hasher.hexdigest() != digest:
            self._discard(path)
            return None
        if len(self._checked_etags) >= _MOST_REMEMBERED:
            self._checked_etags.clear()
        # Small uploads are many, and seldom checked twice.
        if size > CHUNK_BYTES or not path.startswith(UPLOADS):
            self._checked_etags[path] = etag
        return _chunks([piece] if size <= RANGE_BYTES else self._reread(path, size, milestones))

    def _reread(self, path: str, size: int, milestones: list[bytes]) -> Iterator[bytes]:
        hasher = hashlib.sha256()
        for piece, milestone in zip(self._objects.pieces(path, size), milestones, strict=True):
            hasher.update(piece)
            if hasher.digest() != milestone:
                raise StoreUnavailable("A blob was evicted or damaged while it was read.")
            yield piece

    def _discard(self, path: str) -> None:
        _log.warning("The cache entry %s is damaged.", path)
        self.on_damage()
        self._checked_etags.pop(path, None)
        # A front end may not delete it. The worker that makes it again writes over it.
        with contextlib.suppress(StoreUnavailable):
            self._objects.delete(path)


def missing_blob(digest: str) -> NotFound:
    return NotFound(
        f"The blob {digest} is not in the store. Upload it, or repeat the request that made it."
    )


def _chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    for piece in pieces:
        for start in range(0, len(piece), CHUNK_BYTES):
            yield piece[start : start + CHUNK_BYTES]


def _checksum(key: str, value: bytes) -> bytes:
    # With the key in it, a record under the wrong name is damaged too.
    return digest_of(key.encode() + value).encode()
