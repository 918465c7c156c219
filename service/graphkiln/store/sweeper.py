"""Keeps a store that many machines share under a size. One of them sweeps in each period."""

import contextlib
import json
import time

from graphkiln.store.eviction import LOW_WATER, SizeBound
from graphkiln.store.objects import USES, Objects
from graphkiln.store.places import Place

PERIOD_SECONDS = 300
SPARE_SECONDS = 900
"""Running work may still need what was used this lately."""

_SWEEPS = "sweeps"
_TURNS = f"{_SWEEPS}/turns"
_SIZE = f"{_SWEEPS}/size"
_LAST_USES = f"{_SWEEPS}/last-uses"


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
    """Deletes what was used longest ago, whichever tenant's it is, and returns the size left."""
    if not place.url:
        bound = SizeBound(place.root, max_bytes)
        bound.enforce(0, spare_since)
        return bound.size
    objects = Objects(place)
    sizes: dict[str, int] = {}
    used: dict[str, float] = {}
    use_lists: dict[str, float] = {}
    for each in objects.list():
        path, written = each["path"], each["last_modified"].timestamp()
        if path.startswith(f"{USES}/"):
            use_lists[path] = written
        elif not path.startswith(f"{_SWEEPS}/"):
            sizes[path], used[path] = each["size"], written
    _add_uses(objects, used, use_lists)
    size = sum(sizes.values())
    if size > max_bytes:
        for path in sorted(used, key=used.__getitem__):
            if size <= max_bytes * LOW_WATER or used[path] >= spare_since:
                break
            objects.delete(path)
            size -= sizes[path]
            del used[path]
    _put(objects, _LAST_USES, used)
    for path in use_lists:
        objects.delete(path)
    return size


def _add_uses(objects: Objects, used: dict[str, float], use_lists: dict[str, float]) -> None:
    for source in (_LAST_USES, *use_lists):
        # A damaged list only makes its entries look older.
        with contextlib.suppress(ValueError, TypeError):
            listed = json.loads(objects.get(source) or b"[]")
            for path in used.keys() & listed:
                used[path] = max(used[path], use_lists.get(source) or listed[path])


def _put(objects: Objects, path: str, value: object) -> None:
    content = json.dumps(value).encode()
    objects.put(path, content, len(content))
