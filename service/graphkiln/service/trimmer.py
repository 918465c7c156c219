"""Keeps one server's store under its size. There is one for all tenants."""

import asyncio
import logging
import time

from graphkiln.store.eviction import SizeBound
from graphkiln.store.store import Store, StoreUnavailable
from graphkiln.store.sweeper import sweep_if_due
from graphkiln.workers.engine import Engine
from graphkiln.workers.metrics import TaskMetrics

_SECONDS_BETWEEN_SWEEP_CHECKS = 30

_log = logging.getLogger(__name__)


class Trimmer:
    def __init__(self, store: Store, max_bytes: int, engine: Engine, metrics: TaskMetrics) -> None:
        self._store = store
        self._engine = engine
        self._max_bytes = max_bytes
        self._size = metrics.store_bytes
        self._bound = SizeBound(store.root, max_bytes)
        self._next_sweep = 0.0

    @property
    def bytes_written(self) -> int:
        return self._store.bytes_written + self._engine.bytes_written

    async def trim(self) -> None:
        if not self._store.place.url:
            spared_since = self._store.spared_since
            await asyncio.to_thread(self._bound.enforce, self.bytes_written, spared_since)
            self._size.set(self._bound.size)
        elif time.monotonic() > self._next_sweep:
            self._next_sweep = time.monotonic() + _SECONDS_BETWEEN_SWEEP_CHECKS
            # Listing a bucket takes long, so no answer waits for it.
            asyncio.get_running_loop().run_in_executor(None, self._sweep)

    def _sweep(self) -> None:
        try:
            self._size.set(sweep_if_due(self._store.place, self._max_bytes))
        except StoreUnavailable as error:
            _log.warning("The cache was not swept. %s", error)
