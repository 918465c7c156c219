"""Reads and writes the cache. Any number of processes may share one directory."""

import contextlib
import hashlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from obstore.exceptions import BaseError as ObstoreError
from obstore.store import LocalStore

from graphkiln.errors import KilnError, NotFound
from graphkiln.store import eviction
from graphkiln.store.digests import check_digest, digest_of, is_digest

FORMAT_VERSION = 1
"""Raise it when an older release could misread what a newer one writes."""

CHUNK_BYTES = 1 << 20
_BLOBS = "blobs"
_CHECKSUM_BYTES = 64
_MOST_REMEMBERED = 50_000

_log = logging.getLogger(__name__)


class StoreUnavailable(KilnError):
    """The store cannot be read or written, as when its disk is full."""

    code = "UNAVAILABLE"


class Store:
    """Writes are atomic, and reads are checked: a damaged entry is deleted and counts as absent."""

    def __init__(self, cache_dir: Path) -> None:
        self.root = cache_dir / f"v{FORMAT_VERSION}"
        self.bytes_written = 0
        self._checked_etags: dict[str, str | None] = {}
        with reporting_io_errors():
            # Private, because it holds users' graphs and code that jobs will run.
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._objects = LocalStore(self.root)

    def put_blob(self, content: bytes) -> str:
        digest = digest_of(content)
        if not self.has_blob(digest):
            self._put(_path(_BLOBS, digest), content, len(content))
        return digest

    def put_blob_file(self, digest: str, file: IO[bytes]) -> None:
        """Stores a file that is open at its end, and whose digest the caller has computed."""
        if not self.has_blob(digest):
            size = file.tell()
            file.seek(0)
            self._put(_path(_BLOBS, digest), iter(lambda: file.read(CHUNK_BYTES), b""), size)

    def scratch_file(self) -> IO[bytes]:
        """A nameless file on the store's disk, since the system's own may be held in memory."""
        with reporting_io_errors():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        return tempfile.SpooledTemporaryFile(max_size=8 * CHUNK_BYTES, dir=str(self.root))

    def read_blob(self, digest: str) -> bytes:
        path = _path(_BLOBS, digest)
        content = self._get(path)
        if content is None:
            raise missing_blob(digest)
        if digest_of(content) != digest:
            self._discard(path)
            raise missing_blob(digest)
        return content

    def open_blob(self, digest: str) -> tuple[int, Iterator[bytes]]:
        """Returns a blob's size and chunks. It is hashed first, so no wrong byte is ever sent."""
        self._checked_etags.pop(digest, None)
        size = self._checked_size(digest)
        if size is None:
            raise missing_blob(digest)
        return size, self._chunks(digest, size)

    def has_blob(self, digest: str) -> bool:
        """Whether the blob is there and whole. It is hashed again only if its file has changed."""
        return self._checked_size(digest) is not None

    def put_record(self, table: str, key: str, value: bytes) -> None:
        self._put(_path(table, key), _checksum(key, value) + value, _CHECKSUM_BYTES + len(value))

    def get_record(self, table: str, key: str) -> bytes | None:
        path = _path(table, key)
        stored = self._get(path)
        if stored is None:
            return None
        checksum, value = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(key, value):
            self._discard(path)
            return None
        return value

    def record_keys(self, table: str, after: str) -> list[str]:
        """The keys that sort after `after`. On S3, the others add nothing to the cost."""
        with reporting_io_errors():
            listed = self._objects.list(table, offset=_path(table, after)).collect()
        return sorted(filter(is_digest, (each["path"].rpartition("/")[2] for each in listed)))

    def _checked_size(self, digest: str) -> int | None:
        path = _path(_BLOBS, digest)
        with reporting_io_errors(), contextlib.suppress(FileNotFoundError, NotFound):
            meta = self._objects.head(path)
            eviction.mark_used(self.root / path)
            if meta["e_tag"] is None or meta["e_tag"] != self._checked_etags.get(digest):
                hasher = hashlib.sha256()
                for chunk in self._chunks(digest, meta["size"]):
                    hasher.update(chunk)
                if hasher.hexdigest() != digest:
                    self._discard(path)
                    return None
                if len(self._checked_etags) >= _MOST_REMEMBERED:
                    self._checked_etags.clear()
                self._checked_etags[digest] = meta["e_tag"]
            return meta["size"]
        return None

    def _chunks(self, digest: str, size: int) -> Iterator[bytes]:
        # By ranges, because obstore's stream reads a file in small pieces, many times slower.
        path = _path(_BLOBS, digest)
        for start in range(0, size, CHUNK_BYTES):
            end = min(start + CHUNK_BYTES, size)
            with reporting_io_errors():
                try:
                    chunk = self._objects.get_range(path, start=start, end=end)
                except FileNotFoundError:
                    raise missing_blob(digest) from None
            yield bytes(chunk)

    def _put(self, path: str, content: bytes | Iterator[bytes], size: int) -> None:
        with reporting_io_errors():
            self._objects.put(path, content, max_concurrency=2)
        self.bytes_written += size
        eviction.mark_used(self.root / path)

    def _get(self, path: str) -> bytes | None:
        with reporting_io_errors(), contextlib.suppress(FileNotFoundError):
            content = bytes(self._objects.get(path).bytes())
            eviction.mark_used(self.root / path)
            return content
        return None

    def _discard(self, path: str) -> None:
        _log.warning("Deleting the damaged cache entry %s.", path)
        with reporting_io_errors(), contextlib.suppress(FileNotFoundError):
            self._objects.delete(path)


def missing_blob(digest: str) -> NotFound:
    return NotFound(
        f"The blob {digest} is not in the store. Upload it, or repeat the request that made it."
    )


@contextlib.contextmanager
def reporting_io_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ObstoreError) as error:
        cause = str(error).partition("\n")[0]
        raise StoreUnavailable(f"The cache cannot be used: {cause}") from error


def _path(table: str, key: str) -> str:
    check_digest(key)
    return f"{table}/{key[:2]}/{key}"


def _checksum(key: str, value: bytes) -> bytes:
    # With the key in it, a record under the wrong name is damaged too.
    return digest_of(key.encode() + value).encode()
