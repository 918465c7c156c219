"""Reads zip and tar archives and compressed files, within a limit on what they expand to."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from graphkiln.errors import InvalidInput, TooLarge, quoted
from graphkiln.ir import limits

Name = tuple[str, ...]
"""The parts of a member's path."""

_ZIP_START = re.compile(rb"PK(\x03\x04|\x05\x06)")
_ZIP_ENTRY = b"PK\x01\x02"
_ZIP_ENCRYPTED = 0x1
_COMPRESSIONS: dict[str, tuple[re.Pattern[bytes], Callable[[IO[bytes]], Any]]] = {
    "gzip": (re.compile(rb"\x1f\x8b"), gzip.open),
    "bzip2": (re.compile(rb"BZh[1-9]1AY&SY"), bz2.open),
    "xz": (re.compile(rb"\xfd7zXZ\0"), lzma.open),
}
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError),
    *(ValueError, IndexError, OverflowError, NotImplementedError, RecursionError),
)
"""What the libraries raise on bytes that are in memory, and so can only be malformed."""
_PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class Member:
    size: int
    open: Callable[[], IO[bytes] | None]
    obstacle: str = ""
    """Why it cannot be read, as a clause."""


class Budget:
    """How many bytes one file may expand to."""

    def __init__(self, packed_bytes: int, limit: int) -> None:
        self._limit = limit
        self._growth = max(limits.FREE_GROWTH_BYTES, limits.MOST_GROWTH * packed_bytes)

    def check(self, size: int) -> None:
        advice = "Unpack it, and use the graph's own file or the model's directory."
        if size > self._limit:
            raise TooLarge(
                f"The decompressed input is larger than the limit of {self._limit:,} bytes. "
                + advice
            )
        if size > self._growth:
            raise TooLarge(
                f"The input decompresses to over {limits.MOST_GROWTH} times its size, which is the "
                f"limit past {limits.FREE_GROWTH_BYTES:,} bytes. {advice}"
            )


@dataclass(frozen=True)
class Archive:
    kind: str
    """Such as `zip archive`."""
    members: dict[Name, Member]
    """Without folders, and without what macOS adds."""
    budget: Budget

    def pieces(self, name: Name) -> Iterator[bytes]:
        member = self.members[name]
        if member.obstacle:
            raise InvalidInput(f"In the {self.kind}, {shown(name)} {member.obstacle}.")
        self.budget.check(member.size)
        with _reporting_damage(self.kind):
            stream = member.open()
            assert stream is not None
            yield from _pieces(stream, self.budget)

    def read(self, name: Name) -> bytes:
        return b"".join(self.pieces(name))


def shown(name: Name) -> str:
    return quoted("/".join(name))


def packing_of(data: bytes) -> str:
    """`zip`, `tar`, a compression, or nothing. No graph starts as any of them does."""
    if _ZIP_START.match(data):
        return "zip"
    with contextlib.suppress(tarfile.HeaderError):
        tarfile.TarInfo.frombuf(data[: tarfile.BLOCKSIZE], "utf-8", "replace")
        return "tar"
    return next((name for name, (start, _) in _COMPRESSIONS.items() if start.match(data)), "")


def unpack(data: bytes, limit: int) -> Archive | bytes:
    """Lists an archive, or decompresses a single file. Any other file is returned as it is."""
    packing, budget = packing_of(data), Budget(len(data), limit)
    if not packing:
        return data
    if packing == "zip":
        return _zip(data, budget)
    if packing == "tar":
        return _tar(io.BytesIO(data), budget)
    with _reporting_damage(f"{packing} file"):
        packed = io.BytesIO(data)
        stream = _COMPRESSIONS[packing][1](packed)
        is_tar = packing_of(stream.read(tarfile.BLOCKSIZE)) == "tar"
        stream.seek(0)
        if is_tar:
            return _tar(stream, budget)
        pieces = []
        for piece in _pieces(stream, budget):
            # No header tells the size, so a bomb is known by how little of it has been read.
            Budget(packed.tell(), limit).check(stream.tell())
            pieces.append(piece)
        return b"".join(pieces)


def _zip(data: bytes, budget: Budget) -> Archive:
    archive = Archive("zip archive", {}, budget)
    # zipfile reads every entry before it tells their number, and trusts no declared count.
    _check_count(data.count(_ZIP_ENTRY), archive)
    with _reporting_damage(archive.kind):
        opened = zipfile.ZipFile(io.BytesIO(data))
    for info in opened.infolist():
        # PowerShell's Compress-Archive writes backslashes.
        path = info.filename.replace("\\", "/")
        if not path.endswith("/"):
            member = Member(info.file_size, partial(opened.open, info), _zip_obstacle(info))
            _add(archive, path, member)
    return archive


def _zip_obstacle(info: zipfile.ZipInfo) -> str:
    if info.flag_bits & _ZIP_ENCRYPTED:
        return "is encrypted. Pack it with no password"
    if stat.S_ISLNK(info.external_attr >> 16):
        return "is a link. Pack the file that it points to"
    # With the other methods, zipfile puts no bound on what one read expands to.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is compressed by a method other than Deflate. Pack it with Deflate, or as a tar"
    return ""


def _tar(stream: IO[bytes], budget: Budget) -> Archive:
    archive = Archive("tar archive", {}, budget)
    bounded: Any = _Bounded(stream, budget)
    with _reporting_damage(archive.kind):
        opened = tarfile.TarFile(fileobj=bounded, errors="replace")
        for count, info in enumerate(opened, 1):
            _check_count(count, archive)
            if not info.isdir():
                obstacle = "" if info.isfile() else "is a link or a device. Pack it with `tar -h`"
                member = Member(info.size, partial(opened.extractfile, info), obstacle)
                _add(archive, info.name, member)
        # tarfile takes a damaged header for the end, and a checksum comes after the last member.
        stream.seek(opened.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it lacks its end")
        for _ in _pieces(stream, budget):
            pass
    return archive


class _Bounded:
    """Refuses a size that a tar's header declares, before decompressing as far as that."""

    def __init__(self, stream: IO[bytes], budget: Budget) -> None:
        self._stream, self._budget = stream, budget
        self.tell, self.seekable = stream.tell, stream.seekable

    def seek(self, position: int) -> int:
        self._budget.check(position)
        return self._stream.seek(position)

    def read(self, size: int) -> bytes:
        if size < 0:
            raise tarfile.ReadError("a size is negative")
        self._budget.check(self.tell() + size)
        return self._stream.read(size)


def _add(archive: Archive, path: str, member: Member) -> None:
    name = tuple(part for part in path.split("/") if part not in ("", "."))
    if name and "__MACOSX" not in name and not name[-1].startswith("._"):
        archive.members[name] = member


def _check_count(count: int, archive: Archive) -> None:
    if count > limits.MAX_MEMBERS:
        raise TooLarge(
            f"The {archive.kind} has more than the limit of {limits.MAX_MEMBERS:,} members."
        )


def _pieces(stream: IO[bytes], budget: Budget) -> Iterator[bytes]:
    while piece := stream.read(_PIECE_BYTES):
        budget.check(stream.tell())
        yield piece


@contextlib.contextmanager
def _reporting_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InvalidInput(f"The {kind} is truncated or corrupt: {quoted(str(error))}.") from None
