"""The background requests that keep a compilation going. Only its own claim withdraws each."""

import asyncio
import contextlib
import secrets
from typing import Any

from graphkiln.store.digests import key_of
from graphkiln.store.store import Store, StoreUnavailable
from graphkiln.tasks import records
from graphkiln.workers.single_flight import SharedTask


class Claims:
    def __init__(self, compilation_id: str, work: SharedTask[Any], store: Store) -> None:
        self._id = compilation_id
        self._work = work
        self._store = store
        self._standing: list[str] = []

    def new(self) -> str:
        self._standing.append(secrets.token_hex(16))
        self._work.claim()
        return self._standing[-1]

    def withdraw(self, claim: str) -> bool:
        if claim not in self._standing:
            return False
        self._standing.remove(claim)
        self._work.release()
        return True

    async def collect_withdrawals(self) -> None:
        """Those made at other front ends. One claim that stands settles it, so it reads few."""
        with contextlib.suppress(StoreUnavailable):
            for claim in list(self._standing):
                place = records.WITHDRAWALS, _key(self._id, claim)
                if await asyncio.to_thread(self._store.uploads.get_record, *place) is None:
                    return
                self.withdraw(claim)


def post_withdrawal(store: Store, compilation_id: str, claim: str) -> None:
    """For the front end that gave out the claim."""
    store.uploads.put_record(records.WITHDRAWALS, _key(compilation_id, claim), b"")


def _key(compilation_id: str, claim: str) -> str:
    return key_of(compilation=compilation_id, claim=claim)
