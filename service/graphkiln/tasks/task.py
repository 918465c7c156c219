"""What every task is: a key, a table, and a way to make the record that goes there."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar

from graphkiln.errors import NotFound
from graphkiln.store.digests import key_of
from graphkiln.store.store import Store, StoreUnavailable
from graphkiln.tasks import keys

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Task:
    """Work for one worker. It is pickled, so it holds digests and options, not graphs."""

    kind: ClassVar[str]
    table: ClassVar[str]
    counted_as: ClassVar[str] = ""
    """The `cache` label of its lookups, if they are counted."""
    is_followed: ClassVar[bool] = False
    """Whether its request usually goes on at once with another task."""

    tenant: str = field(default="", kw_only=True)
    build: str = field(default_factory=keys.build_key, kw_only=True)
    """The server's, since the files on disk may have changed by the time a worker starts."""

    def key_parts(self) -> dict[str, object]:
        """All that its record depends on, besides the build."""
        raise NotImplementedError

    def make(self, store: Store, progress: Progress) -> bytes:
        """Stores its blobs, and returns the record that names them."""
        raise NotImplementedError

    def blobs_of(self, record: bytes) -> Iterable[str]:
        """By default a record is one digest."""
        return [record.decode()]

    def proof_in(self, record: bytes) -> str:
        """Its outcome, if the task made an executable."""
        return ""

    @property
    def uploads(self) -> tuple[str, ...]:
        """The digests of what its caller has to have sent."""
        return ()

    @functools.cached_property
    def key(self) -> str:
        return keys.Key.of({**self.key_parts(), "build": self.build}).digest

    @functools.cached_property
    def name(self) -> str:
        """Tasks of one name run once, however many requests and front ends want them."""
        return key_of(tenant=self.tenant, kind=self.kind, key=self.key)

    def find(self, store: Store) -> bytes | None:
        """A record counts only while every blob that it names is whole."""
        record = store.get_record(self.table, self.key)
        is_whole = record is not None and all(store.map(store.has_blob, self.blobs_of(record)))
        return record if is_whole else None

    def run(self, store: Store, progress: Progress) -> bytes:
        record = self.make(store, progress)
        store.put_record(self.table, self.key, record)
        return record


def read_blob(store: Store, digest: str) -> bytes:
    try:
        return store.read_blob(digest)
    except NotFound:
        # It was there when the task was made, so the fault is not the caller's.
        raise StoreUnavailable(f"The blob {digest} was lost during the work. Try again.") from None
