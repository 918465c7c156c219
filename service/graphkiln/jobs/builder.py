"""Makes results: from the cache where it can, and by the engine's tasks where it cannot."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from graphkiln import placement
from graphkiln.compiler.targets import CPU
from graphkiln.errors import KilnError
from graphkiln.jobs import keys, records, tasks
from graphkiln.jobs.cache import Cache
from graphkiln.jobs.engine import Engine, Progress
from graphkiln.jobs.executables import Executables, Order
from graphkiln.jobs.failures import describe
from graphkiln.jobs.layouts import stacking_of
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.records import Products
from graphkiln.jobs.routes import Route
from graphkiln.jobs.single_flight import SingleFlight
from graphkiln.jobs.submission import Submission
from graphkiln.store.store import StoreUnavailable, missing_blob
from graphkiln_client.v1 import kiln_pb2, report_pb2

_Result = TypeVar("_Result", kiln_pb2.Compilation, kiln_pb2.SpecializeResponse)


class _Program(NamedTuple):
    stablehlo_digest: str
    binding: report_pb2.Binding
    stacks: Sequence[report_pb2.Stack] | None
    """None for the plain layout."""
    device: str = ""

    def order(self, route: Route, extras: tuple[str, ...]) -> Order:
        stacking = None if self.stacks is None else stacking_of(self.binding, self.stacks)
        return Order(self.binding.key, self.stablehlo_digest, route, stacking, extras)


class Builder:
    def __init__(
        self, cache: Cache, engine: Engine, executables: Executables, metrics: JobMetrics
    ) -> None:
        self._cache = cache
        self._store = cache.store
        self._engine = engine
        self._executables = executables
        self._metrics = metrics
        self._rewrites: SingleFlight[kiln_pb2.Compilation] = SingleFlight()

    async def require_blob(self, digest: str) -> None:
        if not await asyncio.to_thread(self._store.has_blob, digest):
            raise missing_blob(digest)

    async def stored_compilation(self, key: str) -> kiln_pb2.Compilation | None:
        return await asyncio.to_thread(records.find_compilation, self._store, records.RESULTS, key)

    async def compile(
        self, key: str, submission: Submission, progress: Progress
    ) -> kiln_pb2.Compilation:
        options = submission.options
        async with self._cache.writing():
            result = await self._rewrite(submission, progress)
            programs = _programs(result, options.layout)
            started = time.monotonic()
            await self._add_executables(
                result, programs, submission.routes, options.artifacts, progress
            )
            result.seconds["executables"] = time.monotonic() - started
            result.id = key
            result.state = "succeeded"
            result.toolchain.CopyFrom(keys.toolchain())
            await self._store_result(result)
            return result

    async def refresh(self, result: kiln_pb2.Compilation, submission: Submission) -> None:
        """Gives a stored result the autotuned executables made since, and orders those it lacks."""
        routes = {route.target: route for route in submission.routes if route.target != CPU}
        replaceable = [
            each
            for each in result.artifacts
            if each.kind == "executable"
            and each.target in routes
            and (not each.autotuned or routes[each.target].could_improve(each.fingerprint))
        ]
        if not replaceable:
            return
        programs = _programs(result, submission.options.layout)
        extras = submission.options.artifacts
        held = [
            (programs[each.cluster].order(routes[each.target], extras), each.fingerprint)
            for each in replaceable
        ]
        found = await self._executables.replacements(held)
        newer = {
            (old.cluster, old.target): products.artifacts(old.cluster, old.target, extras)
            for old, products in zip(replaceable, found, strict=True)
            if products is not None
        }
        if not newer:
            return
        artifacts = []
        for each in kiln_pb2.Compilation(artifacts=result.artifacts).artifacts:
            if (each.cluster, each.target) not in newer:
                artifacts.append(each)
            elif each.kind == "executable":
                artifacts += newer[each.cluster, each.target]
        del result.artifacts[:]
        result.artifacts.extend(artifacts)
        # A full disk must not fail a hit, and the next one finds the same replacements.
        with contextlib.suppress(StoreUnavailable):
            async with self._cache.writing():
                await self._store_result(result)

    async def specialize(
        self, request: kiln_pb2.SpecializeRequest, routes: Sequence[Route], extras: tuple[str, ...]
    ) -> kiln_pb2.SpecializeResponse:
        key = keys.specialization_key(request)

        def find() -> bytes | None:
            found = records.find_specialization(self._store, key)
            if found is None and not self._store.has_blob(request.function_digest):
                raise missing_blob(request.function_digest)
            return found

        async with self._cache.writing():
            task = tasks.SpecializeCluster(key, request.SerializeToString())
            lowering = await self._cache.find_or_make(
                key, find, lambda: self._engine.run(task), "specialization"
            )
            result = kiln_pb2.SpecializeResponse.FromString(lowering.value)
            stacks = request.stacks if request.layout == "stacked" else None
            if stacks is not None:
                # These stacks are the client's, so a fault in them is the call's.
                stacking_of(result.binding, stacks)
            (stablehlo,) = result.artifacts
            program = _Program(stablehlo.digest, result.binding, stacks)
            cached = await self._add_executables(result, {"": program}, routes, extras)
        result.cached = lowering.cached and cached
        result.toolchain.CopyFrom(keys.toolchain())
        return result

    async def graph_text(self, graph_digest: str) -> str:
        """Returns the digest of the graph's text form."""
        async with self._cache.writing():
            record = await self._cache.find_or_make(
                graph_digest,
                lambda: records.find_digest(self._store, records.GRAPH_TEXTS, graph_digest),
                lambda: self._engine.run(tasks.PrintGraph(graph_digest)),
            )
        return record.value.decode()

    async def _store_result(self, result: kiln_pb2.Compilation) -> None:
        record = result.SerializeToString()
        await asyncio.to_thread(self._store.put_record, records.RESULTS, result.id, record)

    async def _rewrite(self, submission: Submission, progress: Progress) -> kiln_pb2.Compilation:
        key = keys.rewrite_key(submission)

        async def work() -> kiln_pb2.Compilation:
            store = self._store
            found = await asyncio.to_thread(records.find_compilation, store, records.REWRITES, key)
            if found is not None:
                return found
            traces = submission.debug_info
            traces_digest = await asyncio.to_thread(store.put_blob, traces) if traces else ""
            task = tasks.RewriteGraph(
                key, submission.input_digest, submission.options, traces_digest
            )
            made = kiln_pb2.Compilation.FromString(await self._engine.run(task, progress))
            for stage, seconds in made.seconds.items():
                self._metrics.stage_seconds.labels(stage).observe(seconds)
            return made

        # Requests for other layouts and machines share it, and each adds its own executables.
        if key in self._rewrites:
            progress(tasks.RewriteGraph.kind)
        result = kiln_pb2.Compilation()
        result.CopyFrom(await self._rewrites.run(key, work))
        return result

    async def _add_executables(
        self,
        result: _Result,
        programs: dict[str, _Program],
        routes: Sequence[Route],
        extras: tuple[str, ...],
        progress: Progress = lambda stage: None,
    ) -> bool:
        """Adds artifacts or a failure per program and target; true if all were cached."""
        targets = [route.target for route in routes]
        wanted = [
            (cluster, route)
            for cluster, program in programs.items()
            for route in routes
            if placement.suits(program.device, route.target, targets)
        ]
        # A request with many clusters queues a few at a time, so that others get their turn.
        turns = asyncio.Semaphore(self._engine.capacity)
        done = 0

        async def make(cluster: str, route: Route) -> tuple[Products, bool] | KilnError:
            nonlocal done
            try:
                async with turns:
                    progress(f"compiling executables ({done} of {len(wanted)} done)")
                    return await self._executables.get(programs[cluster].order(route, extras))
            except KilnError as error:
                return error
            finally:
                done += 1

        outcomes = await asyncio.gather(*(make(*pair) for pair in wanted))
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


def _programs(result: kiln_pb2.Compilation, layout: str) -> dict[str, _Program]:
    """The lowered clusters, by name."""
    lowered = {each.cluster: each.digest for each in result.artifacts if each.kind == "stablehlo"}
    return {
        each.name: _Program(
            lowered[each.name],
            each.binding,
            each.stacks if layout == "stacked" else None,
            each.device,
        )
        for each in result.report.clusters
        if each.name in lowered
    }
