"""Makes results: from the cache where it can, and by the engine's tasks where it cannot."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple, TypeVar

from graphkiln.compiler.fingerprints import Processor, fingerprint
from graphkiln.compiler.stacking import Stacking
from graphkiln.compiler.targets import CPU
from graphkiln.errors import KilnError
from graphkiln.jobs import keys, records, tasks
from graphkiln.jobs.engine import Engine, Progress, Task
from graphkiln.jobs.failures import describe
from graphkiln.jobs.layouts import stacking_of
from graphkiln.jobs.metrics import JobMetrics
from graphkiln.jobs.single_flight import SingleFlight
from graphkiln.jobs.submission import Submission
from graphkiln.store.eviction import SizeBound
from graphkiln.store.store import Store, missing_blob
from graphkiln_client.v1 import kiln_pb2, report_pb2

_Result = TypeVar("_Result", kiln_pb2.Compilation, kiln_pb2.SpecializeResponse)


class _Record(NamedTuple):
    value: bytes
    cached: bool


class _Program(NamedTuple):
    binding: report_pb2.Binding
    stacks: Sequence[report_pb2.Stack] | None
    """None for the plain layout."""

    def stacking(self) -> Stacking | None:
        return None if self.stacks is None else stacking_of(self.binding, self.stacks)


class Builder:
    def __init__(self, store: Store, max_bytes: int, engine: Engine, metrics: JobMetrics) -> None:
        self._store = store
        self._engine = engine
        self._metrics = metrics
        self._bound = SizeBound(store.root, max_bytes)
        self._writing_since: list[float] = []
        self._flights: SingleFlight[_Record] = SingleFlight()
        self._rewrites: SingleFlight[kiln_pb2.Compilation] = SingleFlight()
        metrics.store_bytes.set_function(lambda: self._bound.size)

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Nothing used inside this block is evicted during it. At its end the store is trimmed."""
        started = time.time()
        written_before = self._bytes_written()
        self._writing_since.append(started)
        try:
            yield
            if self._bytes_written() != written_before:
                await self.trim()
        finally:
            self._writing_since.remove(started)

    async def trim(self) -> None:
        spare_since = min(self._writing_since, default=time.time())
        await asyncio.to_thread(self._bound.enforce, self._bytes_written(), spare_since)

    async def require_blob(self, digest: str) -> None:
        if not await asyncio.to_thread(self._store.has_blob, digest):
            raise missing_blob(digest)

    async def stored_compilation(self, key: str) -> kiln_pb2.Compilation | None:
        return await asyncio.to_thread(records.find_compilation, self._store, records.RESULTS, key)

    async def compile(
        self, key: str, submission: Submission, progress: Progress
    ) -> kiln_pb2.Compilation:
        options = submission.options
        async with self.writing():
            result = await self._rewrite(submission, progress)
            programs = {
                each.name: _Program(
                    each.binding, each.stacks if options.layout == "stacked" else None
                )
                for each in result.report.clusters
            }
            started = time.monotonic()
            await self._add_executables(
                result, programs, options.targets, submission.processor, progress
            )
            result.seconds["executables"] = time.monotonic() - started
            result.id = key
            result.state = "succeeded"
            result.toolchain.CopyFrom(keys.toolchain())
            record = result.SerializeToString()
            await asyncio.to_thread(self._store.put_record, records.RESULTS, key, record)
            return result

    async def specialize(
        self,
        request: kiln_pb2.SpecializeRequest,
        targets: Sequence[str],
        processor: Processor | None,
    ) -> kiln_pb2.SpecializeResponse:
        key = keys.specialization_key(request)

        def find() -> bytes | None:
            found = records.find_specialization(self._store, key)
            if found is None and not self._store.has_blob(request.function_digest):
                raise missing_blob(request.function_digest)
            return found

        async with self.writing():
            task = tasks.SpecializeCluster(key, request.SerializeToString())
            lowering = await self._find_or_run(key, find, task, "specialization")
            result = kiln_pb2.SpecializeResponse.FromString(lowering.value)
            program = _Program(
                result.binding, request.stacks if request.layout == "stacked" else None
            )
            program.stacking()  # these stacks are the client's, so a fault in them is the call's
            cached = await self._add_executables(result, {"": program}, targets, processor)
        result.cached = lowering.cached and cached
        result.toolchain.CopyFrom(keys.toolchain())
        return result

    async def graph_text(self, graph_digest: str) -> str:
        """Returns the digest of the graph's text form."""
        async with self.writing():
            record = await self._find_or_run(
                graph_digest,
                lambda: records.find_digest(self._store, records.GRAPH_TEXTS, graph_digest),
                tasks.PrintGraph(graph_digest),
            )
        return record.value.decode()

    def _bytes_written(self) -> int:
        return self._store.bytes_written + self._engine.bytes_written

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

        # Requests for other layouts and processors share it, and each adds its own executables.
        if key in self._rewrites:
            progress(tasks.RewriteGraph.kind)
        result = kiln_pb2.Compilation()
        result.CopyFrom(await self._rewrites.run(key, work))
        return result

    async def _add_executables(
        self,
        result: _Result,
        programs: dict[str, _Program],
        targets: Sequence[str],
        processor: Processor | None,
        progress: Progress = lambda stage: None,
    ) -> bool:
        """Adds an executable or a failure per program and target; true if all were cached."""
        lowered = [artifact for artifact in result.artifacts if artifact.kind == "stablehlo"]
        wanted = [(stablehlo, target) for stablehlo in lowered for target in targets]
        # A request with many clusters queues a few at a time, so that others get their turn.
        turns = asyncio.Semaphore(self._engine.capacity)
        done = 0

        async def make(stablehlo: kiln_pb2.Artifact, target: str) -> _Record | KilnError:
            nonlocal done
            try:
                async with turns:
                    progress(f"compiling executables ({done} of {len(wanted)} done)")
                    program = programs[stablehlo.cluster]
                    return await self._executable(program, stablehlo.digest, target, processor)
            except KilnError as error:
                return error
            finally:
                done += 1

        outcomes = await asyncio.gather(*(make(*pair) for pair in wanted))
        for (stablehlo, target), outcome in zip(wanted, outcomes, strict=True):
            if isinstance(outcome, KilnError):
                self._metrics.compile_failures.inc()
                result.failures.add(
                    cluster=stablehlo.cluster, target=target, error=describe(outcome)
                )
            else:
                result.artifacts.add(
                    cluster=stablehlo.cluster,
                    kind="executable",
                    target=target,
                    digest=outcome.value.decode(),
                    fingerprint=fingerprint(target, processor),
                )
        return all(isinstance(outcome, _Record) and outcome.cached for outcome in outcomes)

    async def _executable(
        self, program: _Program, stablehlo_digest: str, target: str, processor: Processor | None
    ) -> _Record:
        stacking = program.stacking()
        key = keys.executable_key(program.binding.key, fingerprint(target, processor), stacking)
        topology = processor.topology if processor and target == CPU else b""
        return await self._find_or_run(
            key,
            lambda: records.find_digest(self._store, records.EXECUTABLES, key),
            tasks.CompileCluster(key, stablehlo_digest, target, stacking, topology),
            "executable",
        )

    async def _find_or_run(
        self, key: str, find: Callable[[], bytes | None], task: Task, cache: str | None = None
    ) -> _Record:
        def count(result: str) -> None:
            if cache is not None:
                self._metrics.cache_lookups.labels(cache, result).inc()

        # The lookup is inside the flight, so that no one can miss just before the record lands.
        async def work() -> _Record:
            if (found := await asyncio.to_thread(find)) is not None:
                count("hit")
                return _Record(found, cached=True)
            count("miss")
            value = await self._engine.run(task)
            if isinstance(task, tasks.CompileCluster):
                self._metrics.xla_compiles.inc()
            return _Record(value, cached=False)

        if key in self._flights:
            count("shared")
        return await self._flights.run(key, work)
