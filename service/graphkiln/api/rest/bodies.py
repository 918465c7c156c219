"""Reads a REST request's body within the limits, also when it is compressed."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from fastapi import Request

from graphkiln.errors import InvalidInput, TooLarge, quoted
from graphkiln.ir.limits import FREE_GROWTH_BYTES, MOST_GROWTH
from graphkiln.service.request_checks import check_size

_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_PIECE_BYTES = 1 << 20


async def read_body(request: Request, limit: int) -> AsyncIterator[bytes]:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InvalidInput("Send the file itself as the body (curl --data-binary), not a form.")
    encoding = request.headers.get("content-encoding", "").lower() or "identity"
    if encoding not in ("identity", "gzip"):
        raise InvalidInput(f"The Content-Encoding can be gzip or absent, not {quoted(encoding)}.")
    check_size(int(request.headers.get("content-length", 0)), limit)
    chunks = _limited(request.stream(), limit, "input")
    if encoding == "gzip":
        chunks = _limited(_decompressed(chunks), limit, "decompressed input")
    async for chunk in chunks:
        yield chunk


def declared_size(request: Request) -> int | None:
    """Of what `read_body` will give, if the headers tell."""
    length = request.headers.get("content-length")
    return None if length is None or "content-encoding" in request.headers else int(length)


async def _limited(chunks: AsyncIterator[bytes], limit: int, what: str) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in chunks:
        size += len(chunk)
        check_size(size, limit, what)
        yield chunk


async def _decompressed(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A piece at a time. As in `gunzip`, one member may follow another."""
    member = zlib.decompressobj(_GZIP_FORMAT)
    taken = made = 0
    async for chunk in chunks:
        taken += len(chunk)
        while chunk:
            if member.eof:
                member = zlib.decompressobj(_GZIP_FORMAT)
            try:
                piece = member.decompress(chunk, _PIECE_BYTES)
            except zlib.error as error:
                raise InvalidInput(f"The body's Content-Encoding is not gzip: {error}.") from None
            chunk = member.unused_data if member.eof else member.unconsumed_tail
            made += len(piece)
            if made > max(FREE_GROWTH_BYTES, MOST_GROWTH * taken):
                raise TooLarge(
                    f"The body decompresses to over {MOST_GROWTH} times its size, which is the "
                    f"limit past {FREE_GROWTH_BYTES:,} bytes. Send it without a Content-Encoding."
                )
            yield piece
            await asyncio.sleep(0)  # other requests get their turn
    if not member.eof:
        raise InvalidInput("The body's Content-Encoding is gzip, but it ends too soon.")
