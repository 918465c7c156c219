"""The disk cache that all the jobs of one user on one machine share.

It takes no locks: an entry appears by a rename, is checked when read, and may vanish at any time.
"""

import contextlib
import hashlib
import hmac
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

_FORMAT = "v1"
_MAX_BYTES = 2 << 30
_BLOCK_BYTES = 4096
_DIGEST_LENGTH = 64


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def default_directory() -> Path | None:
    """None for a user with no home."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.cache")
    return Path(base, "graphkiln-client") if os.path.isabs(base) else None


class DiskCache:
    """Blobs by digest and records by key. A failing disk, or no directory, only causes misses.

    An entry is found only with the token that it was written with.
    """

    def __init__(
        self, directory: Path | None, max_bytes: int = _MAX_BYTES, token: str = ""
    ) -> None:
        self._directory = directory
        self._secret = token.encode()
        self._slack_bytes = max_bytes // 8
        self._kept_bytes = max_bytes - self._slack_bytes

    def blob(self, digest: str) -> bytes | None:
        content = self._read("blobs", digest)
        return content if content is not None and digest_of(content) == digest else None

    def put_blob(self, digest: str, content: bytes) -> None:
        self._write("blobs", digest, content)

    def record(self, key: str) -> bytes | None:
        stored = self._read("records", key) or b""
        checksum, content = stored[:_DIGEST_LENGTH], stored[_DIGEST_LENGTH:]
        return content if _checksum(key, content) == checksum else None

    def put_record(self, key: str, content: bytes) -> None:
        self._write("records", key, _checksum(key, content) + content)

    def forget_records_naming(self, digest: str) -> None:
        for path in self._paths("records"):
            with contextlib.suppress(OSError):
                if digest.encode() in path.read_bytes():
                    path.unlink()

    def _file_name(self, name: str) -> str:
        return hmac.digest(self._secret, name.encode(), "sha256").hex() if self._secret else name

    def _read(self, kind: str, name: str) -> bytes | None:
        if self._directory is None:
            return None
        path = self._directory / _FORMAT / kind / self._file_name(name)
        content = None
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            os.utime(path)
        return content

    def _write(self, kind: str, name: str, content: bytes) -> None:
        if self._directory is None or len(content) > self._kept_bytes:
            return
        with contextlib.suppress(OSError):
            # Executables are code, so no other user may put one here.
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            root = self._directory / _FORMAT
            (root / kind).mkdir(parents=True, exist_ok=True)
            _write_atomically(root / kind / self._file_name(name), content)
            self._count_written(root / "written", len(content))

    def _count_written(self, tally_path: Path, size: int) -> None:
        """The tally gains a byte for each block that any job writes, so that scans are rare."""
        with tally_path.open("ab", buffering=0) as tally:
            tally.write(bytes(_blocks(size)))
            if tally.tell() * _BLOCK_BYTES > self._slack_bytes:
                tally.truncate(0)
                self._drop_least_recently_used()

    def _drop_least_recently_used(self) -> None:
        entries = []
        for path in (*self._paths("blobs"), *self._paths("records")):
            with contextlib.suppress(OSError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += _blocks(size) * _BLOCK_BYTES
            if total > self._kept_bytes:
                path.unlink(missing_ok=True)

    def _paths(self, kind: str) -> Iterator[Path]:
        if self._directory is not None:
            with contextlib.suppress(OSError):
                yield from (self._directory / _FORMAT / kind).iterdir()


def _checksum(key: str, content: bytes) -> bytes:
    """It covers the key, so that a record under another's name is a miss."""
    return digest_of(key.encode() + content).encode()


def _blocks(size: int) -> int:
    return size // _BLOCK_BYTES + 1


def _write_atomically(path: Path, content: bytes) -> None:
    descriptor, scratch = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(scratch, path)
    finally:
        Path(scratch).unlink(missing_ok=True)
