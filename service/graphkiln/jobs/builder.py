"""Makes results: from the cache where it can, and by the engine's tasks where it cannot."""

import asyncio
import time
from collections.abc import Sequence
from typing import TypeVar

from graphkiln.errors import KilnError
from graphkiln.jobs import keys, records, tasks
from graphkiln.jobs.cache import Cache
from graphkiln.jobs.engine import Progress
from graphkiln.jobs.executables import Executables, Order
from graphkiln.jobs.failures import Overloaded, describe, is_passing
from graphkiln.jobs.programs import Program, programs_of, wanted_executables
from graphkiln.jobs.records import Products
from graphkiln.jobs.results import Result
from graphkiln.jobs.routes import Route
from graphkiln.jobs.single_flight import SingleFlight
from graphkiln.jobs.submission import Submission
from graphkiln_client.v1 import kiln_pb2

_Result = TypeVar("_Result", kiln_pb2.Compilation, kiln_pb2.SpecializeResponse)


class Builder:
    def __init__(self, cache: Cache, executables: Executables) -> None:
        self._cache = cache
        self._store = cache.store
        self._engine = cache.engine
        self._executables = executables
        self._metrics = cache.metrics
        self._rewrites: SingleFlight[kiln_pb2.Compilation] = SingleFlight()

    async def compile(
        self, key: str, submission: Submission, progress: Progress
    ) -> kiln_pb2.Compilation:
        options = submission.options
        async with self._cache.answering():
            result = await self._rewrite(submission, progress)
            programs = programs_of(result)
            started = time.monotonic()
            await self._add_executables(
                result, programs, submission.routes, options.artifacts, progress
            )
            result.seconds["executables"] = time.monotonic() - started
            result.id = key
            result.state = "succeeded"
            result.toolchain.CopyFrom(keys.toolchain())
            return result

    def improve(self, result: Result, submission: Submission) -> None:
        """Orders the autotuned executables that a stored result lacks."""
        routes = {route.target: route for route in submission.routes if route.tuners}
        replaceable = [
            (cluster, routes[target], fingerprint)
            for cluster, target, fingerprint in (result.executables if routes else ())
            if target in routes and routes[target].could_improve(fingerprint)
        ]
        programs = programs_of(result.compilation) if replaceable else {}
        for cluster, route, fingerprint in replaceable:
            order = Order(programs[cluster], route, submission.options.artifacts)
            self._executables.replace_later(order, fingerprint)

    async def specialize(
        self, request: kiln_pb2.SpecializeRequest, routes: Sequence[Route], extras: tuple[str, ...]
    ) -> kiln_pb2.SpecializeResponse:
        key = keys.specialization_key(request)
        task = tasks.SpecializeCluster(key, request.SerializeToString())

        async def make() -> bytes:
            await self._cache.require_input(request.function_digest)
            return await self._engine.run(task)

        async with self._cache.answering():
            lowering = await self._cache.find_or_make(
                key, lambda: task.find(self._store), make, "specialization"
            )
            result = kiln_pb2.SpecializeResponse.FromString(lowering.value)
            (stablehlo,) = result.artifacts
            program = Program(
                request.function_digest, stablehlo.digest, result.binding, request.in_place
            )
            cached = await self._add_executables(result, {"": program}, routes, extras)
        result.cached = lowering.cached and cached
        result.toolchain.CopyFrom(keys.toolchain())
        return result

    async def graph_text(self, graph_digest: str) -> str:
        """Returns the digest of the graph's text form."""
        task = tasks.PrintGraph(graph_digest)
        async with self._cache.answering():
            record = await self._cache.find_or_make(
                task.key, lambda: task.find(self._store), lambda: self._engine.run(task)
            )
        return record.value.decode()

    async def _rewrite(self, submission: Submission, progress: Progress) -> kiln_pb2.Compilation:
        key = keys.rewrite_key(submission)

        async def work() -> kiln_pb2.Compilation:
            store = self._store
            found = await asyncio.to_thread(records.find_compilation, store, records.REWRITES, key)
            if found is not None:
                self._metrics.compile_seconds_saved.inc(sum(found.seconds.values()))
                return found
            traces = submission.debug_info
            traces_digest = (
                await asyncio.to_thread(store.uploads.put_blob, traces) if traces else ""
            )
            task = tasks.RewriteGraph(
                key, submission.input_digest, submission.options, traces_digest
            )
            return kiln_pb2.Compilation.FromString(await self._engine.run(task, progress))

        # Requests for other machines share it, and each adds its own executables.
        if key in self._rewrites:
            progress(tasks.RewriteGraph.kind)
        result = kiln_pb2.Compilation()
        result.CopyFrom(await self._rewrites.run(key, work))
        return result

    async def _add_executables(
        self,
        result: _Result,
        programs: dict[str, Program],
        routes: Sequence[Route],
        extras: tuple[str, ...],
        progress: Progress = lambda stage: None,
    ) -> bool:
        """Adds artifacts or a failure per program and target; true if all were cached."""
        by_target = {route.target: route for route in routes}
        wanted = [
            (cluster, by_target[target])
            for cluster, target in wanted_executables(programs, list(by_target))
        ]
        # A request with many clusters queues a few at a time, so that others get their turn.
        turns = asyncio.Semaphore(self._engine.capacity)
        done = 0

        async def make(cluster: str, route: Route) -> tuple[Products, bool] | KilnError:
            nonlocal done
            try:
                async with turns:
                    progress(f"compiling executables ({done} of {len(wanted)} done)")
                    return await self._executables.get(Order(programs[cluster], route, extras))
            except KilnError as error:
                # In a fleet, the same call soon succeeds elsewhere, so half a result is no help.
                if isinstance(error, Overloaded) or (self._cache.in_fleet and is_passing(error)):
                    raise
                return error
            finally:
                done += 1

        making = [asyncio.create_task(make(*pair)) for pair in wanted]
        try:
            outcomes = await asyncio.gather(*making)
        finally:
            for each in making:
                each.cancel()
        all_cached = True
        for (cluster, route), outcome in zip(wanted, outcomes, strict=True):
            if isinstance(outcome, KilnError):
                self._metrics.compile_failures.inc()
                result.failures.add(cluster=cluster, target=route.target, error=describe(outcome))
                all_cached = False
            else:
                products, cached = outcome
                result.artifacts.extend(products.artifacts(cluster, route.target, extras))
                all_cached &= cached
        return all_cached
