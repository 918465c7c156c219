"""Keeps a store that many machines share under a size. One of them sweeps in each period."""

import json
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress

from graphkiln.store import shares
from graphkiln.store.eviction import SizeBound
from graphkiln.store.faults import StoreUnavailable
from graphkiln.store.objects import USES, Objects
from graphkiln.store.places import Place, owner_of
from graphkiln.store.shares import Entry

PERIOD_SECONDS = 300
SPARE_SECONDS = 900
"""Running work may still need what was used this lately."""

_SWEEPS = "sweeps"
_TURNS = f"{_SWEEPS}/turns"
_SIZE = f"{_SWEEPS}/size"
_LAST_USES = f"{_SWEEPS}/last-uses"
_PARALLEL_DELETES = 16
_BATCH = 64

_log = logging.getLogger(__name__)


def sweep_if_due(place: Place, max_bytes: int) -> int:
    """Sweeps unless someone has in this period. Returns the size after the latest sweep."""
    objects = Objects(place)
    turn = f"{_TURNS}/{int(time.time() // PERIOD_SECONDS):012}"
    if objects.head(turn) or not objects.claim(turn):
        known = objects.get(_SIZE) or b""
        return int(known) if known.isdigit() else 0
    size = sweep(place, max_bytes, time.time() - SPARE_SECONDS)
    _put(objects, _SIZE, size)
    for earlier in sorted(each["path"] for each in objects.list(_TURNS))[:-2]:
        objects.delete(earlier)
    return size


def sweep(place: Place, max_bytes: int, spare_since: float) -> int:
    """Evicts from the tenants that are over their shares, and returns the size left."""
    if not place.url:
        bound = SizeBound(place.root, max_bytes)
        bound.enforce(0, lambda owner: spare_since)
        return bound.size
    # As patient as a task, since a sweep that gives up waits a whole period.
    objects = Objects(replace(place, for_tasks=True))
    stored: dict[str, Entry] = {}
    use_lists: list[Entry] = []
    for each in objects.list():
        path = each["path"]
        entry = Entry(each["last_modified"].timestamp(), each["size"], path, owner_of(path))
        if path.startswith(f"{USES}/") or path == _LAST_USES:
            use_lists.append(entry)
        elif not path.startswith(f"{_SWEEPS}/"):
            stored[path] = entry
    reads = _latest_reads(objects, stored, use_lists)
    entries = (each._replace(used=reads.get(path, each.used)) for path, each in stored.items())
    chosen = shares.victims(entries, max_bytes, lambda owner: spare_since)
    for path in _delete(objects, [each.path for each in chosen]):
        del stored[path]
    _put(objects, _LAST_USES, {path: used for path, used in reads.items() if path in stored})
    _delete(objects, [each.path for each in use_lists if each.path != _LAST_USES])
    return sum(each.size for each in stored.values())


def _latest_reads(
    objects: Objects, stored: Mapping[str, Entry], use_lists: Iterable[Entry]
) -> dict[str, float]:
    """Of the entries that were read since they were written."""
    reads: dict[str, float] = {}
    for source in use_lists:
        try:
            listed = json.loads(b"".join(objects.pieces(source.path, source.size)))
            for path in stored.keys() & listed:
                used = listed[path] if source.path == _LAST_USES else source.used
                if used > reads.get(path, stored[path].used):
                    reads[path] = used
        except (StoreUnavailable, ValueError, TypeError, RecursionError) as error:
            _log.warning("Without %s, some entries look older. %s", source.path, error)
    return reads


def _delete(objects: Objects, paths: Sequence[str]) -> list[str]:
    """Returns those that are gone. It passes over failures, unless a whole batch fails."""

    def delete(path: str) -> bool:
        try:
            objects.delete(path)
        except StoreUnavailable as error:
            failures.append(error)
            return False
        return True

    gone: list[str] = []
    failures: list[StoreUnavailable] = []
    with ThreadPoolExecutor(_PARALLEL_DELETES) as threads:
        for start in range(0, len(paths), _BATCH):
            batch = paths[start : start + _BATCH]
            if not (deleted := list(compress(batch, threads.map(delete, batch)))):
                break
            gone += deleted
    if failures:
        _log.warning("%d objects were not deleted. %s", len(paths) - len(gone), failures[0])
    return gone


def _put(objects: Objects, path: str, value: object) -> None:
    objects.put(path, json.dumps(value).encode())
