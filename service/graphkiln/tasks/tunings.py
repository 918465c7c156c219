"""Shares XLA's autotuning results among the workers that have one card and toolchain.

XLA keeps a small file for each kernel. The store keeps a log with one archive for each compile
that tuned any, so a worker that is up to date pays one listing of the log's end.
"""

import functools
import io
import tempfile
import time
import zipfile
from pathlib import Path

from graphkiln.store.digests import digest_of, timed_key
from graphkiln.store.store import Store
from graphkiln.tasks import records

_OVERLAP_NANOSECONDS = 600 * 10**9
"""An entry is named before it lands, and by another machine's clock."""


class Tunings:
    """XLA's directory in one worker."""

    def __init__(self, fingerprint: str, directory: Path) -> None:
        self.directory = directory
        self._table = f"{records.TUNINGS}/{digest_of(fingerprint.encode())}"
        self._read_until = 0
        self._entries: set[str] = set()
        self._shared_files: set[str] = set()

    def fetch(self, store: Store) -> None:
        started = time.time_ns()
        listed = store.record_keys(self._table, since=self._read_until)
        lacking = [key for key in listed if key not in self._entries]
        entries = store.map(functools.partial(store.get_record, self._table), lacking)
        for entry in filter(None, entries):
            with zipfile.ZipFile(io.BytesIO(entry)) as archive:
                archive.extractall(self.directory)
                self._shared_files.update(archive.namelist())
        self._entries = set(listed)
        self._read_until = started - _OVERLAP_NANOSECONDS

    def publish(self, store: Store) -> None:
        # From jaxlib 0.11 on, the files lie in folders by device.
        files = filter(Path.is_file, self.directory.rglob("*"))
        new = {each.relative_to(self.directory).as_posix() for each in files} - self._shared_files
        if not new:
            return
        entry = io.BytesIO()
        with zipfile.ZipFile(entry, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in sorted(new):
                archive.write(self.directory / name, name)
        key = timed_key(time.time_ns(), digest_of(entry.getvalue()))
        store.put_record(self._table, key, entry.getvalue())
        self._entries.add(key)
        self._shared_files |= new


@functools.cache
def of_this_worker(fingerprint: str) -> Tunings:
    """The server deletes a GPU worker's temporary directory when the worker ends."""
    return Tunings(fingerprint, Path(tempfile.mkdtemp(prefix="tunings-")))
