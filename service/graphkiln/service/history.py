"""A tenant's latest compilations: a short log in the store, to which every front end adds.

An entry holds only what was asked, and when. How that compilation stands is looked up by its id.
"""

import asyncio
import contextlib
import itertools
import logging
import time

from google.protobuf.message import DecodeError

from graphkiln.service.plans import LONGEST_LABEL
from graphkiln.store.digests import TIME_DIGITS, is_digest, timed_key
from graphkiln.store.store import Store, StoreUnavailable
from graphkiln.tasks import records
from graphkiln_client.v1.kiln_pb2 import CompilationSummary

MOST_LISTED = 50
_ADDITIONS_BETWEEN_PRUNINGS = 16

_log = logging.getLogger(__name__)


class History:
    def __init__(self, store: Store) -> None:
        self._uploads = store.uploads.peeking()
        self._additions = itertools.count()

    async def add(self, compilation_id: str, label: str, options: str = "") -> None:
        """A compilation goes ahead even if it cannot be listed."""
        entry = CompilationSummary(
            id=compilation_id, label=label, options=options, start_time=time.time()
        )
        try:
            await asyncio.to_thread(self._write, entry)
        except StoreUnavailable as error:
            _log.warning("The list of compilations was not updated. %s", error)

    async def latest(self) -> list[CompilationSummary]:
        """Newest first, and each id once."""
        entries = await asyncio.to_thread(lambda: self._uploads.map(self._read, self._keys()[0]))
        return [each for each in entries if each is not None]

    def _write(self, entry: CompilationSummary) -> None:
        key = timed_key(time.time_ns(), entry.id)
        self._uploads.put_record(records.HISTORY, key, entry.SerializeToString())
        if next(self._additions) % _ADDITIONS_BETWEEN_PRUNINGS == 0:
            self._uploads.map(self._delete, self._keys()[1])

    def _keys(self) -> tuple[list[str], set[str]]:
        """Those to list, and the others. A request that keeps failing takes only one place."""
        keys = self._uploads.record_keys(records.HISTORY, since=0)
        newest = {key[TIME_DIGITS:]: key for key in keys}
        listed = sorted(newest.values(), reverse=True)[:MOST_LISTED]
        return listed, set(keys).difference(listed)

    def _read(self, key: str) -> CompilationSummary | None:
        with contextlib.suppress(DecodeError):
            record = self._uploads.get_record(records.HISTORY, key)
            entry = CompilationSummary.FromString(record or b"")
            if is_digest(entry.id) and len(entry.label) <= LONGEST_LABEL:
                return entry
        return None

    def _delete(self, key: str) -> None:
        self._uploads.delete_record(records.HISTORY, key)
