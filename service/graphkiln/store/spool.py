"""A blob on its way into the store: in memory while it is small, and then in a scratch file."""

from graphkiln.store.disk import Disk, Draft
from graphkiln.store.faults import NoRoom, reporting_io_errors

MOST_HELD_BYTES = 4 << 20
_PIECE_BYTES = 1 << 20


class Spool:
    """If the disk has no room for it, it goes on counting, and `finish` deals with the whole."""

    def __init__(self, disk: Disk, owner: str, expected_bytes: int | None = None) -> None:
        self.size = 0
        self._draft: Draft | None = None
        self._disk = disk
        self._owner = owner
        self._expected_bytes = expected_bytes
        self._held: list[bytes] = []
        self._held_bytes = 0
        self._dropped = False

    @property
    def would_block(self) -> bool:
        """Whether the next `write` goes to the disk."""
        return self._held_bytes > (_PIECE_BYTES if self._draft else MOST_HELD_BYTES)

    def write(self, chunk: bytes) -> None:
        # The newest chunk waits, so that the last is written when the length is known.
        if self.would_block:
            try:
                self._flush(self._expected_bytes)
            except NoRoom:
                self._drop()
        self.size += len(chunk)
        if not self._dropped:
            self._held.append(chunk)
            self._held_bytes += len(chunk)

    def finish(self) -> Draft | bytes:
        if self._dropped:
            with reporting_io_errors():
                made = self._disk.make_room(self._owner, self.size)
            outcome = "It has now, so send it again" if made else "Evicting would not make enough"
            raise NoRoom(f"The cache's disk had no space for {self.size:,} bytes. {outcome}.")
        if self._draft or self._held_bytes > MOST_HELD_BYTES:
            return self._flush(self.size)
        return b"".join(self._held)

    def content(self) -> bytes | None:
        """None unless it is small."""
        return b"".join(self._held) if self._held_bytes == self.size <= MOST_HELD_BYTES else None

    def close(self) -> None:
        if self._draft:
            self._draft.close()

    def _flush(self, total: int | None) -> Draft:
        with reporting_io_errors():
            self._draft = self._draft or Draft(self._disk, self._owner)
            self._draft.append(b"".join(self._held), total)
        self._held, self._held_bytes = [], 0
        return self._draft

    def _drop(self) -> None:
        self.close()
        self._draft, self._held, self._held_bytes, self._dropped = None, [], 0, True
