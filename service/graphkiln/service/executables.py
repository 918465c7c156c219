"""Gets programs' executables: autotuned where a GPU can do that, and otherwise ahead of time."""

import asyncio
import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import TTLCache

from graphkiln.compiler.builds import DETERMINISTIC, Build
from graphkiln.errors import KilnError
from graphkiln.service.cache import Cache
from graphkiln.service.programs import Program, programs_of, wanted_executables
from graphkiln.service.results import Found, Result
from graphkiln.service.routes import Route
from graphkiln.tasks import compile, keys, records
from graphkiln.tasks.failures import Overloaded, describe, is_passing
from graphkiln.tasks.records import Products
from graphkiln.tasks.task import Progress, Task
from graphkiln.workers.queue_limit import Ticket
from graphkiln_client._shared.environments import ON_DEMAND, Environment
from graphkiln_client.v1 import kiln_pb2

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

    def task(self) -> Task:
        program, route = self.program, self.route
        made_for = route.machine.fingerprint
        binding = program.binding.SerializeToString()
        if not route.ahead.tensorflow:
            wanted = self._build(route.machine.description)
            return compile.CompileCluster(
                self.key,
                program.stablehlo_digest,
                wanted,
                made_for,
                program.function_digest,
                binding,
            )
        # A SavedModel compares the shapes itself before it calls the module.
        takes_module = program.fixed_inputs or ON_DEMAND in Environment.parse(made_for).settings
        stablehlo = program.stablehlo_digest if takes_module else ""
        return compile.BuildEntry(
            self.key, program.function_digest, stablehlo, binding, program.in_place, made_for
        )

    def autotuning(self) -> compile.AutotuneCluster:
        program, tuner = self.program, self.route.tuners[0]
        cluster = program.function_digest, program.binding.SerializeToString()
        return compile.AutotuneCluster(
            self.key, program.stablehlo_digest, self._build(b""), tuner.fingerprint, *cluster
        )

    def _build(self, description: bytes) -> Build:
        settings = self.route.machine.settings
        flags = DETERMINISTIC if "op_determinism" in settings else ()
        tensor_float_32 = "tensor_float_32" not in settings
        return Build(self.route.target, description, self.extras, flags, tensor_float_32)


class Outcomes(NamedTuple):
    found: Found
    failures: list[kiln_pb2.CompileFailure]
    all_cached: bool


class Executables:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._store = cache.store
        self._metrics = cache.metrics
        self._replacing: dict[tuple[str, tuple[str, ...]], asyncio.Task[None]] = {}
        # Nobody waits for a replacement, so a backlog of them must not fill the GPUs' queue.
        self._replacement_turn = asyncio.Lock()
        # A worker that crashes cannot note its own failure.
        self._failed_on_a_gpu: TTLCache[str, bool] = TTLCache(
            _MOST_GPU_FAILURES_KEPT, compile.SECONDS_BEFORE_TUNING_AGAIN
        )

    async def get_all(
        self,
        programs: Mapping[str, Program],
        routes: Sequence[Route],
        extras: tuple[str, ...],
        ticket: Ticket,
        progress: Progress = lambda stage: None,
    ) -> Outcomes:
        by_target = {route.target: route for route in routes}
        wanted = wanted_executables(programs, list(by_target))
        # A request with many clusters queues a few at a time, so that others get their turn.
        turns = asyncio.Semaphore(self._cache.engine.capacity)
        done = 0

        async def get(cluster: str, target: str) -> tuple[Products, bool] | KilnError:
            nonlocal done
            try:
                async with turns:
                    progress(f"compiling executables ({done} of {len(wanted)} done)")
                    order = Order(programs[cluster], by_target[target], extras)
                    return await self.get(order, ticket)
            except KilnError as error:
                # In a fleet, the same call soon succeeds elsewhere, so half a result is no help.
                if isinstance(error, Overloaded) or (self._cache.in_fleet and is_passing(error)):
                    raise
                return error
            finally:
                done += 1

        getting = [asyncio.create_task(get(*pair)) for pair in wanted]
        try:
            outcomes = await asyncio.gather(*getting)
        finally:
            for each in getting:
                each.cancel()
        found, failures, all_cached = {}, [], True
        for (cluster, target), outcome in zip(wanted, outcomes, strict=True):
            if isinstance(outcome, KilnError):
                self._metrics.compile_failures.inc()
                error = describe(outcome)
                failures.append(
                    kiln_pb2.CompileFailure(cluster=cluster, target=target, error=error)
                )
            else:
                found[cluster, target], cached = outcome
                all_cached &= cached
        return Outcomes(found, failures, all_cached and not failures)

    async def get(self, order: Order, ticket: Ticket) -> tuple[Products, bool]:
        """Also says whether it was cached. A hit does not wait for its replacement."""
        task = order.task()
        is_for_a_gpu = order.route.tuners and not await asyncio.to_thread(task.find, self._store)
        if is_for_a_gpu and (tuned := await self._autotune(order, ticket)):
            self._metrics.cache_lookups.labels(task.counted_as, "miss").inc()
            return Products.parse(tuned), False
        record = await self._cache.run(task, ticket, order.route.ahead)
        products = Products.parse(record.value)
        if record.cached:
            self._metrics.compile_seconds_saved.inc(products.seconds)
            self._replace_later(order, products.fingerprint)
        return products, record.cached

    def improve(self, result: Result, routes: Sequence[Route], extras: tuple[str, ...]) -> None:
        """Orders the autotuned executables that a stored result lacks."""
        replaceable = [
            (cluster, route, products.fingerprint)
            for route in routes
            if route.tuners
            for (cluster, target), products in result.found.items()
            if target == route.target and route.could_improve(products.fingerprint)
        ]
        programs = programs_of(result.compilation) if replaceable else {}
        for cluster, route, fingerprint in replaceable:
            self._replace_later(Order(programs[cluster], route, extras), fingerprint)

    async def finish_replacing(self) -> bool:
        """Waits for the replacements that have begun, and says whether there were any."""
        if running := list(self._replacing.values()):
            await asyncio.wait(running)
        return bool(running)

    async def close(self) -> None:
        for task in self._replacing.values():
            task.cancel()
        await self.finish_replacing()

    async def _autotune(self, order: Order, ticket: Ticket) -> bytes | None:
        """None if the GPU fails at it, or has failed lately."""
        tuner, task = order.route.tuners[0], order.autotuning()
        if task.attempt in self._failed_on_a_gpu:
            return None
        if await asyncio.to_thread(task.failed_lately, self._store):
            return None
        try:
            return (await self._cache.run(task, ticket, tuner)).value
        except KilnError as error:
            _log.warning("A cluster was not autotuned on the %s. %s", tuner.card, error)
            if not is_passing(error) and task.attempt not in self._failed_on_a_gpu:
                self._metrics.autotune_failures.inc()
                self._failed_on_a_gpu[task.attempt] = True
            return None

    def _replace_later(self, order: Order, fingerprint: str) -> None:
        """Orders an autotuned executable, if one of this fingerprint can be improved on."""
        name = order.key, order.extras
        if order.route.could_improve(fingerprint) and name not in self._replacing:
            task = self._replacing[name] = asyncio.create_task(self._replace(order))
            task.add_done_callback(lambda _: self._replacing.pop(name))

    async def _replace(self, order: Order) -> None:
        try:
            async with self._replacement_turn, self._cache.writing():
                # Another server may have done it during the wait.
                found = await asyncio.to_thread(
                    records.find_products, self._store, records.AUTOTUNED, order.key, order.extras
                )
                if not found or order.route.could_improve(Products.parse(found).fingerprint):
                    found = await self._autotune(order, Ticket(foreground=False))
                if found:
                    self._cache.results.forget_those_with(order.program.stablehlo_digest)
        except Exception as error:
            _log.warning("An executable was not replaced. %s", describe(error).message)
