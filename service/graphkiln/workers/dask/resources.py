"""Names what a task needs of a worker, as Dask resources.

Each name covers the build and the store, so a worker that differs in either gets no task.
"""

from collections.abc import Sequence

from graphkiln.store.digests import key_of
from graphkiln.tasks import keys
from graphkiln.workers.engine import Offer

_GENERAL_SLOTS = "slots"


class Resources:
    def __init__(self, store_url: str) -> None:
        store = store_url.rstrip("/")
        self._rewriter = "rewrite-" + key_of(build=keys.build_key(), store=store)
        # Without TensorFlow's version, since a worker that only compiles may have none.
        compiler = key_of(build=keys.compiler_build_key(), store=store)
        self.offers_field = f"offers-{compiler}"
        """The field in which a worker lists its offers when it joins."""

    def name(self, offer: Offer | None) -> str:
        """Of a worker that made `offer`, or without one, of any that has TensorFlow."""
        if offer is None:
            return self._rewriter
        return "compile-" + key_of(build=self.offers_field, fingerprint=offer.fingerprint)

    def of_task(self, offer: Offer | None) -> dict[str, int]:
        if offer is not None and offer.card:
            return {self.name(offer): 1}
        return {self.name(offer): 1, _GENERAL_SLOTS: 1}

    def met_by(self, slots: int, rewrites: bool, offers: Sequence[Offer]) -> dict[str, float]:
        """The resources of a worker. Its rewrites and compiles ahead of time share `slots`."""
        resources: dict[str, float] = {self.name(each): each.workers for each in offers}
        resources[_GENERAL_SLOTS] = slots
        return resources | ({self._rewriter: slots} if rewrites else {})
