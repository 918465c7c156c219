"""What can be had of a compilation besides its result: its request, its dumps and its HLO."""

import asyncio
from dataclasses import replace

from graphkiln.errors import NotFound, listed, quoted
from graphkiln.options import NO_EXECUTABLES
from graphkiln.service import submissions
from graphkiln.service.cache import Cache
from graphkiln.service.compilations import Compilations
from graphkiln.service.functions import make_stage
from graphkiln.service.job_reports import JobReports
from graphkiln.service.messages import options_from
from graphkiln.service.routes import plan_routes
from graphkiln.service.submissions import StoredSubmission
from graphkiln.tasks.rewrite import RewriteGraph
from graphkiln.workers.queue_limit import Ticket
from graphkiln_client.v1 import kiln_pb2

_SEND_AGAIN = "Send its file again, or run its job again with an empty local cache."


class Details:
    def __init__(
        self, cache: Cache, compilations: Compilations, reports: JobReports, max_input_bytes: int
    ) -> None:
        self._cache = cache
        self._compilations = compilations
        self._reports = reports
        self._max_input_bytes = max_input_bytes

    async def describe(self, key: str) -> kiln_pb2.DescribeCompilationResponse:
        """It is empty for a compilation whose request is no longer stored."""
        if (stored := await asyncio.to_thread(submissions.read, self._cache.store, key)) is None:
            await self._compilations.get(key)
            return kiln_pb2.DescribeCompilationResponse()
        return kiln_pb2.DescribeCompilationResponse(
            label=stored.label,
            input_digest=stored.input_digest,
            options=stored.options,
            verdicts=await self._reports.verdicts_on(stored.bare_id),
        )

    async def dumps(self, key: str) -> kiln_pb2.PassRuns:
        """Rewrites the stored input again, unless the request itself kept them."""
        compilation = await self._compilations.result(key)
        if any(each.drawing_digest for each in compilation.passes):
            return kiln_pb2.PassRuns(passes=compilation.passes)
        stored, result = await self._submission(key), await self._cache.results.find(key)
        stored.options.executables = NO_EXECUTABLES
        stored.options.ClearField("artifacts")
        traces = stored.debug_info_digest
        if traces and not await asyncio.to_thread(self._cache.store.has_input, traces):
            traces = ""
        task = RewriteGraph(
            stored.input_digest,
            replace(options_from(stored.options, ()), dump_passes=True),
            traces,
            tuple(sorted(result.refuted.items())) if result else (),
            max_input_bytes=self._max_input_bytes,
        )
        async with self._cache.writing():
            try:
                await self._cache.require_input(stored.input_digest)
            except NotFound:
                raise NotFound(f"The compilation's input has been evicted. {_SEND_AGAIN}") from None
            record = await self._cache.run(task, Ticket())
        return kiln_pb2.PassRuns(passes=kiln_pb2.Compilation.FromString(record.value).passes)

    async def stage_digest(self, key: str, cluster: str, stage: str) -> str:
        """Of a cluster's IR for the compilation's first target, as jaxlib makes it."""
        compilation = await self._compilations.result(key)
        lowered = {e.cluster: e.digest for e in compilation.artifacts if e.kind == "stablehlo"}
        if cluster not in lowered:
            known = f"these are: {listed(map(quoted, lowered))}" if lowered else "none is"
            raise NotFound(f"No cluster named {quoted(cluster)} is lowered; {known}.")
        built_for = [each.target for each in compilation.artifacts if each.target]
        targets = built_for or (await self._submission(key)).options.targets
        offers = self._cache.engine.offers
        options = options_from(
            kiln_pb2.CompileOptions(targets=targets[:1]), [each.target for each in offers]
        )
        (route,) = plan_routes(offers, options.executables, options.targets, kiln_pb2.Job())
        async with self._cache.writing():
            record = await make_stage(self._cache, lowered[cluster], stage, route, Ticket())
        return record.value.decode()

    async def _submission(self, key: str) -> StoredSubmission:
        if (stored := await asyncio.to_thread(submissions.read, self._cache.store, key)) is None:
            raise NotFound(f"The compilation's request is no longer stored. {_SEND_AGAIN}")
        return stored
