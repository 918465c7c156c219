"""Gets one program's executable for one target: autotuned where a GPU can do that."""

import asyncio
import functools
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from graphkiln.compiler.builds import Build
from graphkiln.compiler.stacking import Stacking
from graphkiln.compiler.targets import CPU
from graphkiln.errors import KilnError
from graphkiln.jobs import keys, records, tasks
from graphkiln.jobs.cache import Cache
from graphkiln.jobs.engine import Engine, Offer, Task
from graphkiln.jobs.failures import describe
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.records import Products
from graphkiln.jobs.routes import Route
from graphkiln.store.digests import key_of

_SECONDS_BEFORE_TUNING_AGAIN = 3600

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    """One executable that a request wants, with the extra kinds of artifact."""

    cluster_key: str
    stablehlo_digest: str
    route: Route
    stacking: Stacking | None = None
    extras: tuple[str, ...] = ()

    @functools.cached_property
    def key(self) -> str:
        """Says nothing of the GPU workers, so an autotuned executable outlasts them."""
        return keys.executable_key(self.cluster_key, self.route.machine.fingerprint, self.stacking)

    @property
    def work_key(self) -> str:
        return key_of(executable=self.key, extras=self.extras)


class Executables:
    def __init__(self, cache: Cache, engine: Engine, metrics: JobMetrics) -> None:
        self._cache = cache
        self._store = cache.store
        self._engine = engine
        self._metrics = metrics
        self._replacing: dict[str, asyncio.Task[None]] = {}
        # Nobody waits for a replacement, so a backlog of them must not fill the GPUs' queue.
        self._replacement_turn = asyncio.Lock()

    async def get(self, order: Order) -> tuple[Products, bool]:
        """Also says whether it was cached. A hit does not wait for its replacement."""

        def find() -> bytes | None:
            return self._find_autotuned(order) or self._find(records.EXECUTABLES, order)

        record = await self._cache.find_or_make(
            order.work_key, find, lambda: self._make(order), "executable"
        )
        products = Products.parse(record.value)
        if record.cached:
            self._replace_later(order, products.fingerprint)
        return products, record.cached

    async def replacements(self, held: Sequence[tuple[Order, str]]) -> list[Products | None]:
        """For each order and the fingerprint that it was filled with, anything better by now."""
        found = await asyncio.to_thread(lambda: [self._find_autotuned(order) for order, _ in held])
        better = []
        for (order, fingerprint), record in zip(held, found, strict=True):
            products = Products.parse(record) if record else None
            self._replace_later(order, products.fingerprint if products else fingerprint)
            better.append(products if products and products.fingerprint != fingerprint else None)
        return better

    async def finish_replacing(self) -> bool:
        """Waits for the replacements that have begun, and says whether there were any."""
        if running := list(self._replacing.values()):
            await asyncio.wait(running)
        return bool(running)

    async def close(self) -> None:
        for task in self._replacing.values():
            task.cancel()
        await self.finish_replacing()

    def _find(self, table: str, order: Order) -> bytes | None:
        return records.find_products(self._store, table, order.key, order.extras)

    def _find_autotuned(self, order: Order) -> bytes | None:
        return None if order.route.target == CPU else self._find(records.AUTOTUNED, order)

    async def _make(self, order: Order) -> bytes:
        if order.route.tuners and (tuned := await self._autotune(order)):
            return tuned
        route = order.route
        build = Build(route.target, order.stacking, route.machine.description, order.extras)
        task = tasks.CompileCluster(
            order.key, order.stablehlo_digest, build, route.machine.fingerprint
        )
        return await self._compile(task, route.ahead)

    async def _autotune(self, order: Order) -> bytes | None:
        """None if the GPU fails at it, or has failed lately."""
        tuner = order.route.tuners[0]
        attempt = key_of(executable=order.key, tuner=tuner.fingerprint)
        failed_at = await asyncio.to_thread(self._store.get_record, records.GPU_FAILURES, attempt)
        if failed_at and time.time() - float(failed_at) < _SECONDS_BEFORE_TUNING_AGAIN:
            return None
        build = Build(tuner.target, order.stacking, extras=order.extras)
        task = tasks.AutotuneCluster(order.key, order.stablehlo_digest, build, tuner.fingerprint)
        try:
            return await self._compile(task, tuner)
        except KilnError as error:
            _log.warning("A cluster was not autotuned on the %s. %s", tuner.card, error)
            self._metrics.autotune_failures.inc()
            now = str(time.time()).encode()
            await asyncio.to_thread(self._store.put_record, records.GPU_FAILURES, attempt, now)
            return None

    async def _compile(self, task: Task, offer: Offer) -> bytes:
        record = await self._engine.run(task, offer=offer)
        self._metrics.xla_compiles.inc()
        return record

    def _replace_later(self, order: Order, fingerprint: str) -> None:
        if order.route.could_improve(fingerprint) and order.work_key not in self._replacing:
            task = self._replacing[order.work_key] = asyncio.create_task(self._replace(order))
            task.add_done_callback(lambda _: self._replacing.pop(order.work_key))

    async def _replace(self, order: Order) -> None:
        try:
            async with self._replacement_turn, self._cache.writing():
                # Another server may have done it during the wait.
                found = await asyncio.to_thread(self._find_autotuned, order)
                if not found or order.route.could_improve(Products.parse(found).fingerprint):
                    await self._autotune(order)
        except Exception as error:
            _log.warning("An executable was not replaced. %s", describe(error).message)
