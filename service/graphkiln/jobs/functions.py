"""Answers questions about one function: from the cache, or by the engine's tasks."""

import asyncio
from collections.abc import Iterable, Sequence

from graphkiln.compiler.builds import Build
from graphkiln.inspection.stages import FROM_STABLEHLO, OPTIMIZED
from graphkiln.jobs import keys, tasks
from graphkiln.jobs.cache import Cache, Record
from graphkiln.jobs.routes import Route
from graphkiln.options import Options
from graphkiln_client.v1 import kiln_pb2


class Functions:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._store = cache.store
        self._engine = cache.engine

    async def inspect(
        self,
        input_digest: str,
        options: Options,
        constants: tuple[str, ...],
        stages: tuple[str, ...],
        routes: Sequence[Route],
    ) -> kiln_pb2.InspectFunctionResponse:
        """`routes` has one route, or none if there is nothing to lower."""
        key = keys.function_key("inspect", input_digest, options, constants, stages)
        task = tasks.InspectFunction(key, input_digest, options, constants, stages)
        async with self._cache.answering():
            record = await self._answer(task)
            answer = kiln_pb2.InspectFunctionResponse.FromString(record.value)
            digests = {each.kind: each.digest for each in answer.artifacts}
            later = [each for each in stages if each in (*FROM_STABLEHLO, *OPTIMIZED)]
            made = await asyncio.gather(
                *(self._stage(digests["stablehlo"], stage, routes[0]) for stage in later)
            )
        digests |= {stage: each.value.decode() for stage, each in zip(later, made, strict=True)}
        del answer.artifacts[:]
        answer.artifacts.extend(_artifacts(stages, digests, routes))
        answer.cached = all(each.cached for each in (record, *made))
        answer.toolchain.CopyFrom(keys.toolchain())
        return answer

    async def extract(
        self, input_digest: str, options: Options, name: str
    ) -> kiln_pb2.ExtractFunctionResponse:
        key = keys.function_key("extract", input_digest, options, name)
        task = tasks.ExtractFunction(key, input_digest, options, name)
        async with self._cache.answering():
            record = await self._answer(task)
        answer = kiln_pb2.ExtractFunctionResponse.FromString(record.value)
        answer.cached = record.cached
        return answer

    async def _answer(self, task: tasks.InspectFunction | tasks.ExtractFunction) -> Record:
        async def make() -> bytes:
            await self._cache.require_input(task.input_digest)
            return await self._engine.run(task)

        return await self._cache.find_or_make(
            task.key, lambda: task.find(self._store), make, "function"
        )

    async def _stage(self, stablehlo_digest: str, stage: str, route: Route) -> Record:
        made_for = route.machine.fingerprint if stage in OPTIMIZED else ""
        key = keys.stage_key(stablehlo_digest, stage, made_for)
        task = tasks.MakeStage(key, stablehlo_digest, stage, Build(route.target))
        return await self._cache.find_or_make(
            key,
            lambda: task.find(self._store),
            lambda: self._engine.run(task, offer=route.ahead),
        )


def _artifacts(
    stages: Sequence[str], digests: dict[str, str], routes: Sequence[Route]
) -> Iterable[kiln_pb2.Artifact]:
    for stage in stages:
        artifact = kiln_pb2.Artifact(kind=stage, digest=digests[stage])
        if stage in OPTIMIZED:
            artifact.target, artifact.fingerprint = routes[0].target, routes[0].machine.fingerprint
        yield artifact
