"""Takes in a blob that a caller sends, within the limits on its size and its pace."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterable, AsyncIterator

from graphkiln.errors import KilnError
from graphkiln.service.cache import Cache
from graphkiln.service.request_checks import check_size
from graphkiln.settings import Settings

_LEAST_PROGRESS_BYTES = 64 << 10
"""In each timeout, so that a trickle cannot hold its scratch space for ever either."""


class Stalled(KilnError):
    """The caller has stopped sending."""

    code = "DEADLINE_EXCEEDED"


async def receive(
    cache: Cache,
    settings: Settings,
    chunks: AsyncIterable[bytes],
    inline: bool,
    expected_bytes: int | None,
) -> str:
    """Returns its digest."""
    hasher = hashlib.sha256()
    with cache.store.scratch_file(expected_bytes) as file:
        async for chunk in _unless_stalled(aiter(chunks), settings.upload_timeout):
            check_size(file.size + len(chunk), settings.max_input_size)
            hasher.update(chunk)
            if file.would_block:
                await asyncio.to_thread(file.write, chunk)
            else:
                file.write(chunk)
        await cache.upload(hasher.hexdigest(), file, inline)
    return hasher.hexdigest()


async def _unless_stalled(chunks: AsyncIterator[bytes], seconds: float) -> AsyncIterator[bytes]:
    """Only the time spent waiting for the caller counts."""
    progress, waited = 0, 0.0
    while True:
        started = time.monotonic()
        try:
            async with asyncio.timeout(seconds - waited):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise Stalled(
                f"The upload stalled: less than {_LEAST_PROGRESS_BYTES >> 10} KiB of it came in "
                f"{seconds:g} s (the server's --upload-timeout)."
            ) from None
        if chunk is None:
            return
        progress, waited = progress + len(chunk), waited + time.monotonic() - started
        if progress >= _LEAST_PROGRESS_BYTES:
            progress, waited = 0, 0.0
        yield chunk
