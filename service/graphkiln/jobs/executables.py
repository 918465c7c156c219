"""Gets one program's executable for one target: autotuned where a GPU can do that."""

import asyncio
import functools
import logging
import time
from dataclasses import dataclass

from graphkiln.compiler.builds import Build
from graphkiln.errors import KilnError
from graphkiln.jobs import keys, records, tasks
from graphkiln.jobs.cache import Cache
from graphkiln.jobs.failures import describe, is_passing
from graphkiln.jobs.programs import Program
from graphkiln.jobs.recent import Recent
from graphkiln.jobs.records import Products
from graphkiln.jobs.routes import Route
from graphkiln.store.digests import key_of

_MOST_GPU_FAILURES_KEPT = 10_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    """One executable that a request wants, with the extra kinds of artifact."""

    program: Program
    route: Route
    extras: tuple[str, ...] = ()

    @functools.cached_property
    def key(self) -> str:
        """Says nothing of the GPU workers, so an autotuned executable outlasts them."""
        made_for = self.route.machine.fingerprint
        variant = self.program.entry_variant if self.route.ahead.tensorflow else None
        return keys.executable_key(self.program.binding.key, made_for, variant, keys.build_key())

    @property
    def work_key(self) -> str:
        return key_of(executable=self.key, extras=self.extras)


class Executables:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._store = cache.store
        self._engine = cache.engine
        self._metrics = cache.metrics
        self._replacing: dict[str, asyncio.Task[None]] = {}
        # Nobody waits for a replacement, so a backlog of them must not fill the GPUs' queue.
        self._replacement_turn = asyncio.Lock()
        # A worker that crashes cannot note its own failure.
        self._gpu_failed_at: Recent[float] = Recent(_MOST_GPU_FAILURES_KEPT)

    async def get(self, order: Order) -> tuple[Products, bool]:
        """Also says whether it was cached. A hit does not wait for its replacement."""

        def find() -> bytes | None:
            return records.find_executable(self._store, order.key, order.route.target, order.extras)

        record = await self._cache.find_or_make(
            order.work_key, find, lambda: self._make(order), "executable"
        )
        products = Products.parse(record.value)
        if record.cached:
            self._metrics.compile_seconds_saved.inc(products.seconds)
            self.replace_later(order, products.fingerprint)
        return products, record.cached

    async def finish_replacing(self) -> bool:
        """Waits for the replacements that have begun, and says whether there were any."""
        if running := list(self._replacing.values()):
            await asyncio.wait(running)
        return bool(running)

    async def close(self) -> None:
        for task in self._replacing.values():
            task.cancel()
        await self.finish_replacing()

    async def _make(self, order: Order) -> bytes:
        if order.route.tuners and (tuned := await self._autotune(order)):
            return tuned
        route, program = order.route, order.program
        if route.ahead.tensorflow:
            entry = tasks.BuildEntry(
                order.key,
                program.function_digest,
                program.stablehlo_digest if program.fixed_inputs else "",
                program.binding.SerializeToString(),
                program.in_place,
                route.machine.fingerprint,
            )
            return await self._engine.run(entry, offer=route.ahead)
        build = Build(route.target, route.machine.description, order.extras)
        task = tasks.CompileCluster(
            order.key, order.program.stablehlo_digest, build, route.machine.fingerprint
        )
        return await self._engine.run(task, offer=route.ahead)

    async def _autotune(self, order: Order) -> bytes | None:
        """None if the GPU fails at it, or has failed lately."""
        tuner = order.route.tuners[0]
        build = Build(tuner.target, extras=order.extras)
        task = tasks.AutotuneCluster(
            order.key, order.program.stablehlo_digest, build, tuner.fingerprint
        )
        since_failure = time.time() - (self._gpu_failed_at.get(task.attempt) or 0)
        if since_failure < tasks.SECONDS_BEFORE_TUNING_AGAIN:
            return None
        if await asyncio.to_thread(task.failed_lately, self._store):
            return None
        try:
            return await self._engine.run(task, offer=tuner)
        except KilnError as error:
            _log.warning("A cluster was not autotuned on the %s. %s", tuner.card, error)
            if not is_passing(error):
                self._metrics.autotune_failures.inc()
                self._gpu_failed_at.put(task.attempt, time.time())
            return None

    def replace_later(self, order: Order, fingerprint: str) -> None:
        """Orders an autotuned executable, if one of this fingerprint can be improved on."""
        if order.route.could_improve(fingerprint) and order.work_key not in self._replacing:
            task = self._replacing[order.work_key] = asyncio.create_task(self._replace(order))
            task.add_done_callback(lambda _: self._replacing.pop(order.work_key))

    async def _replace(self, order: Order) -> None:
        try:
            async with self._replacement_turn, self._cache.writing():
                # Another server may have done it during the wait.
                found = await asyncio.to_thread(
                    records.find_products, self._store, records.AUTOTUNED, order.key, order.extras
                )
                if not found or order.route.could_improve(Products.parse(found).fingerprint):
                    found = await self._autotune(order)
                if found:
                    self._cache.results.drop_if(
                        lambda each: order.program.stablehlo_digest in each.blobs
                    )
        except Exception as error:
            _log.warning("An executable was not replaced. %s", describe(error).message)
