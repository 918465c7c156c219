"""Chooses what to evict, so that tenants share a store fairly."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

LOW_WATER = 0.9
IDLE_AFTER_SECONDS = 30 * 24 * 3600


class Entry(NamedTuple):
    used: float
    size: int
    path: str
    owner: str


def victims(
    entries: Iterable[Entry],
    limit: float,
    spared_since: Callable[[str], float],
    pending: Mapping[str, int] | None = None,
) -> list[Entry]:
    """Each owner that is over its share loses what it used longest ago, down to the low water.

    `pending` is what owners are writing, which counts and cannot be evicted. What an owner has used
    since its `spared_since` stays, and no other owner pays for that.
    """
    entries = sorted(entries)
    held = Counter(pending)
    for entry in entries:
        held[entry.owner] += entry.size
    if held.total() <= limit:
        return []

    idle_before = time.time() - IDLE_AFTER_SECONDS
    active = {entry.owner for entry in entries if entry.used > idle_before}.union(pending or ())
    share = fair_share([held[owner] for owner in active], limit)
    over = {owner for owner in active if held[owner] > share}
    size = held.total()
    chosen = []
    for entry in entries:
        if entry.owner in active:
            goes = entry.owner in over and held[entry.owner] > share * LOW_WATER
        else:
            goes = size > limit * LOW_WATER
        if goes and entry.used < spared_since(entry.owner):
            chosen.append(entry)
            held[entry.owner] -= entry.size
            size -= entry.size
    return chosen


def fair_share(sizes: Collection[int], limit: float) -> float:
    """An equal part of what is left by those who need less. It is infinite if all fit."""
    for settled, size in enumerate(sorted(sizes)):
        if size > (share := limit / (len(sizes) - settled)):
            return share
        limit -= size
    return math.inf
