"""The service object, which REST, gRPC and the in-process command all call."""

import asyncio
import copy
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from dataclasses import replace

from prometheus_client import CollectorRegistry

from graphkiln.compiler.targets import CPU, TARGETS
from graphkiln.errors import InvalidInput, NotFound
from graphkiln.inspection.stages import STAGES
from graphkiln.options import (
    EXTRACT,
    INSPECT,
    JAXLIB,
    NO_EXECUTABLES,
    Options,
    check_choice,
    check_executables,
    check_layout,
)
from graphkiln.service import functions, uploads
from graphkiln.service.cache import Cache, Record
from graphkiln.service.compilations import Compilations
from graphkiln.service.details import Details
from graphkiln.service.engines import make_engine
from graphkiln.service.executables import Executables
from graphkiln.service.job_reports import JobMetrics, JobReports
from graphkiln.service.messages import check_applicable, extras_from, options_from, targets_from
from graphkiln.service.plans import LONGEST_LABEL, Submission, plan_of
from graphkiln.service.prefetch import Hints
from graphkiln.service.request_checks import check_counts, check_debug_info, is_foreground
from graphkiln.service.routes import Mismatch, Route, offered_targets, plan_routes
from graphkiln.settings import Settings
from graphkiln.specs import Spec
from graphkiln.store.digests import check_digest
from graphkiln.store.store import Store
from graphkiln.tasks import keys
from graphkiln.tasks.inspect import ExtractFunction, InspectFunction
from graphkiln.tasks.rewrite import PrintGraph
from graphkiln.tasks.task import Task
from graphkiln.workers.metrics import TaskMetrics
from graphkiln.workers.queue_limit import Ticket
from graphkiln.workers.single_flight import SharedTask
from graphkiln.workers.warm_up import warm_up
from graphkiln_client.v1 import kiln_pb2


class _Shared:
    """What all tenants have in common."""

    def __init__(self, settings: Settings) -> None:
        self.registry = CollectorRegistry()
        metrics = TaskMetrics(self.registry)
        self.job_metrics = JobMetrics(self.registry)
        store = Store(settings.place)
        self.engine = make_engine(settings, metrics)
        self.cache = Cache(
            store,
            settings.cache_size,
            self.engine,
            metrics,
            max_queue=settings.max_queue,
            in_fleet=bool(settings.scheduler),
        )
        self.services: dict[str, Service] = {}
        # Now, while the files on disk are those that the workers will import.
        keys.build_key()


class Service:
    """One tenant's service. It handles graphs as opaque bytes; only workers parse them.

    Made from settings alone it is the nameless tenant's, from which `for_tenant` makes the others.
    Starting and closing concern them all.
    """

    def __init__(self, settings: Settings, tenant: str = "", shared: _Shared | None = None) -> None:
        self.tenant = tenant
        self._settings = settings
        self._shared = shared or _Shared(settings)
        self.max_input_bytes: int = settings.max_input_size
        self.registry = self._shared.registry
        # A fleet's workers join in any order, and a job that is refused the default gives up.
        self._awaited_targets = [CPU] if settings.scheduler else []
        self._cache = self._shared.cache.for_tenant(tenant)
        self._engine = self._cache.engine
        self.executables = Executables(self._cache)
        self._hints = Hints(self._cache)
        self.compilations = Compilations(self._cache, self.executables, self._hints)
        self.job_reports = JobReports(self._cache, self._shared.job_metrics)
        self.details = Details(
            self._cache, self.compilations, self.job_reports, self.max_input_bytes
        )
        self._unattended: set[asyncio.Task[kiln_pb2.SpecializeResponse]] = set()
        self._shared.services[tenant] = self

    def for_tenant(self, name: str) -> "Service":
        return self._shared.services.get(name) or Service(self._settings, name, self._shared)

    @property
    def idle(self) -> bool:
        """Whether no tenant has a compilation in flight."""
        return all(each.compilations.idle for each in self._shared.services.values())

    @property
    def ready(self) -> bool:
        return self._engine.ready

    @property
    def target_names(self) -> list[str]:
        return offered_targets(self._engine.offers, self._awaited_targets)

    def _routes(
        self, executables: str, targets: Sequence[str], job: kiln_pb2.Job
    ) -> tuple[tuple[Route, ...], str]:
        """Also why there are none, if no worker suits the job."""
        check_counts(job)
        try:
            return plan_routes(self._engine.offers, executables, targets, job), ""
        except Mismatch as mismatch:
            return (), str(mismatch)

    def targets(self) -> kiln_pb2.ListTargetsResponse:
        return kiln_pb2.ListTargetsResponse(
            targets=[
                kiln_pb2.Target(
                    name=offer.target,
                    autotuned=bool(offer.card),
                    tensorflow=offer.tensorflow,
                    card=offer.card,
                    workers=offer.workers,
                    fingerprint=offer.fingerprint,
                )
                for offer in self._engine.offers
            ],
            toolchain=keys.toolchain(),
        )

    async def warm_up(self) -> None:
        """Starts the workers and measures the cache, which otherwise wait for the first need."""
        self._engine.start(warm_up)
        await self._cache.trim()

    async def aclose(self) -> None:
        for service in list(self._shared.services.values()):
            for task in service._unattended:
                task.cancel()
            await service.compilations.close()
            await service.executables.close()
            await service._hints.close()
        await self._shared.engine.close()

    async def upload(
        self, chunks: AsyncIterable[bytes], inline: bool = False, expected_bytes: int | None = None
    ) -> str:
        """Stores a blob and returns its digest. One that is `inline` is for the next call alone.

        With `expected_bytes`, a full disk can tell at once whether evicting would help.
        """
        return await uploads.receive(self._cache, self._settings, chunks, inline, expected_bytes)

    async def download(self, digest: str) -> tuple[int, AsyncIterator[bytes]]:
        """Returns a blob's size and its chunks."""
        size, chunks = await self._cache.open_blob(digest)
        return size, in_thread(chunks)

    async def compile(
        self,
        input_digest: str,
        options: Options,
        background: bool,
        *,
        job: kiln_pb2.Job | None = None,
        debug_info: bytes = b"",
        hint: str = "",
        label: str = "",
        priority: str = "",
    ) -> kiln_pb2.Compilation:
        foreground = is_foreground(priority, by_default=not background)
        check_digest(input_digest)
        if hint:
            check_digest(hint)
        if len(label) > LONGEST_LABEL:
            raise InvalidInput(f"The label is longer than {LONGEST_LABEL} characters.")
        await check_debug_info(debug_info)
        routes, mismatch = self._routes(options.executables, options.targets, job or kiln_pb2.Job())
        if mismatch:
            options = replace(options, executables=NO_EXECUTABLES)
        submission = Submission(
            input_digest,
            options,
            routes,
            debug_info,
            hint,
            label,
            max_input_bytes=self.max_input_bytes,
        )
        # Its first task would be refused only after the caller had been told that all is well.
        if background and await self._is_new(submission):
            self._cache.queue.check_room(self.tenant, foreground)
        compilation = await self.compilations.submit(submission, background, foreground)
        if mismatch:
            compilation = copy.deepcopy(compilation)  # Other requests share it.
            compilation.mismatch = mismatch
        return compilation

    async def _is_new(self, submission: Submission) -> bool:
        try:
            known = await self.compilations.get(plan_of(submission).key)
        except NotFound:
            return True
        return known.state in ("failed", "cancelled")

    async def recall(self, hint: str) -> kiln_pb2.RecallResponse:
        check_digest(hint)
        return await self._hints.recall(hint)

    async def graph_digest(self, compilation_id: str) -> str:
        return (await self.compilations.result(compilation_id)).graph_digest

    async def dump_digest(self, compilation_id: str, index: int, after: bool) -> str:
        """The graph before or after the pass at `index`."""
        passes = (await self.compilations.result(compilation_id)).passes
        if not 0 <= index < len(passes):
            raise NotFound(f"The compilation has {len(passes)} passes, numbered from 0.")
        if not passes[index].after_digest:
            raise NotFound("The compilation has no dumps: submit it with dump_passes=true.")
        digest = passes[index].after_digest if after else passes[index].before_digest
        if not digest:
            raise NotFound("There is no graph before it is read.")
        return digest

    async def text_digest(self, graph_digest: str) -> str:
        """Of a stored graph's text form."""
        return (await self._run(PrintGraph(graph_digest))).value.decode()

    async def specialize(
        self, request: kiln_pb2.SpecializeRequest, priority: str = ""
    ) -> kiln_pb2.SpecializeResponse:
        check_digest(request.function_digest)
        check_counts(request)
        request.specs[:] = [str(Spec.parse(spec)) for spec in request.specs]
        check_layout(request.layout)
        executables, extras = request.executables or JAXLIB, extras_from(request.artifacts)
        check_executables(executables, extras)
        targets = targets_from(request.targets, executables, self.target_names)
        routes, mismatch = self._routes(executables, targets, request.job)
        ticket = Ticket(is_foreground(priority, by_default=True))
        work = SharedTask(
            functions.specialize_cluster(
                self._cache, self.executables, request, routes, extras, ticket
            )
        )
        if request.outlives_call:
            work.claim()
            self._unattended.add(work.task)
            work.task.add_done_callback(self._unattended.discard)
        answer = await work.wait()
        answer.mismatch = mismatch
        return answer

    async def inspect(
        self, input_digest: str, request: kiln_pb2.InspectFunctionRequest
    ) -> kiln_pb2.InspectFunctionResponse:
        """The request's own input is not read."""
        check_digest(input_digest)
        check_counts(request)
        options = options_from(request.options, self.target_names)
        check_applicable(options, INSPECT)
        if len(options.targets) > 1:
            raise InvalidInput("A function is inspected for one target at a time.")
        for stage in request.stages:
            check_choice("stage", stage, STAGES)
        task = InspectFunction(
            input_digest,
            # The question is what can compile, not what pays.
            replace(options, policy="all"),
            tuple(sorted(request.constants)),
            tuple(stage for stage in STAGES if stage in request.stages),
            max_input_bytes=self.max_input_bytes,
        )
        routes, _ = self._routes(JAXLIB, options.targets, kiln_pb2.Job())
        return await functions.inspect(self._cache, task, routes)

    async def extract(
        self, input_digest: str, request: kiln_pb2.ExtractFunctionRequest
    ) -> kiln_pb2.ExtractFunctionResponse:
        """The request's own input is not read."""
        check_digest(input_digest)
        # Nothing is compiled, so the default target need not be on offer.
        options = options_from(request.options, TARGETS)
        check_applicable(options, EXTRACT)
        task = ExtractFunction(
            input_digest, options, request.name, max_input_bytes=self.max_input_bytes
        )
        record = await self._run(task)
        answer = kiln_pb2.ExtractFunctionResponse.FromString(record.value)
        answer.cached = record.cached
        return answer

    async def _run(self, task: Task) -> Record:
        async with self._cache.writing():
            return await self._cache.run(task, Ticket())


async def in_thread(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Reads a blocking source without blocking the event loop."""
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk
