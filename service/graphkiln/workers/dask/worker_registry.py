"""What a front end knows of the workers: who is there, and what was on offer lately."""

import json
import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

from graphkiln.workers.dask.resources import Resources
from graphkiln.workers.engine import Offer

REMEMBERED_SECONDS = 600

_log = logging.getLogger(__name__)


class WorkerRegistry:
    """An offer outlasts its workers, because the keys of cached results hold its fingerprint."""

    def __init__(self, resources: Resources) -> None:
        self.offers: tuple[Offer, ...] = ()
        self.capacity = 0
        self._resources = resources
        self._slots: Counter[str] = Counter()
        self._present: set[str] = set()
        self._last_seen: dict[Offer, float] = {}
        self._strangers: set[str] = set()

    def takes(self, offer: Offer | None) -> bool:
        """Whether some worker would take a new task."""
        return self._resources.name(offer) in self._slots

    def slots_with(self, resource: str) -> int:
        return self._slots[resource]

    def could_finish(self, offer: Offer | None) -> bool:
        """The same, or whether one that is draining may be running such a task."""
        return self._resources.name(offer) in self._present

    def update(self, workers: Mapping[str, Mapping[str, Any]], now: float) -> None:
        """`workers` is by address, as the scheduler describes them."""
        ours = {at: each for at, each in workers.items() if self._resources.offers_field in each}
        strangers = workers.keys() - ours.keys()
        for address in strangers - self._strangers:
            _log.warning("Not using the worker at %s: its build or its store differs.", address)
        self._strangers = strangers
        running = [each for each in ours.values() if each["status"] == "running"]
        self._present = {name for each in ours.values() for name in each["resources"]}
        self._slots = Counter()
        for worker in running:
            self._slots.update({name: int(count) for name, count in worker["resources"].items()})
        self.capacity = sum(each["nthreads"] for each in running)
        live: Counter[Offer] = Counter()
        for worker in running:
            for fields in worker[self._resources.offers_field]:
                offer = Offer(*fields)
                live[replace(offer, workers=0)] += offer.workers
        self._list(live, now)

    def serialize(self) -> bytes:
        return json.dumps(sorted(map(astuple, self._last_seen))).encode()

    def recall(self, serialized: bytes, now: float) -> None:
        """Takes in another front end's offers, for targets of which this one knows nothing."""
        known = set(map(_kind, self.offers))
        for offer in (Offer(*fields) for fields in json.loads(serialized)):
            if _kind(offer) not in known:
                self._last_seen[offer] = now
        self._list(
            Counter({replace(e, workers=0): e.workers for e in self.offers if e.workers}), now
        )

    def _list(self, live: Counter[Offer], now: float) -> None:
        served = set(map(_kind, live))
        # While nobody compiles, that is an outage and no change of targets, however long it is.
        missed = {
            offer: seen if live else now
            for offer, seen in self._last_seen.items()
            if _kind(offer) not in served and (not live or now - seen < REMEMBERED_SECONDS)
        }
        # No key holds the fingerprint of a worker that autotunes for jaxlib.
        self._last_seen = missed | {e: now for e in live if e.tensorflow or not e.card}
        listed = (replace(each, workers=live[each]) for each in {*missed, *live})
        self.offers = tuple(sorted(listed, key=lambda e: (_kind(e), e.card, e.fingerprint)))


def _kind(offer: Offer) -> tuple[str, str]:
    return offer.target, offer.tensorflow
