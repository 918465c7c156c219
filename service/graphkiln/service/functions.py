"""The requests about one function that take several tasks: specializing and inspecting."""

import asyncio
from collections.abc import Iterable, Sequence

from graphkiln.inspection.stages import FROM_STABLEHLO, OPTIMIZED
from graphkiln.service.cache import Cache, Record
from graphkiln.service.executables import Executables
from graphkiln.service.programs import Program
from graphkiln.service.results import refutation
from graphkiln.service.routes import Route
from graphkiln.tasks import keys
from graphkiln.tasks.inspect import InspectFunction, MakeStage
from graphkiln.tasks.rewrite import SpecializeCluster
from graphkiln.workers.queue_limit import Ticket
from graphkiln_client.v1 import kiln_pb2


async def specialize_cluster(
    cache: Cache,
    executables: Executables,
    request: kiln_pb2.SpecializeRequest,
    routes: Sequence[Route],
    extras: tuple[str, ...],
    ticket: Ticket,
) -> kiln_pb2.SpecializeResponse:
    constants = tuple(each.SerializeToString() for each in request.constants)
    task = SpecializeCluster(request.function_digest, tuple(request.specs), constants)
    async with cache.writing():
        record = await cache.run(task, ticket)
        answer = kiln_pb2.SpecializeResponse.FromString(record.value)
        (stablehlo,) = answer.artifacts
        program = Program(
            request.function_digest, stablehlo.digest, answer.binding, request.in_place
        )
        outcomes = await executables.get_all({"": program}, routes, extras, ticket)
    for (_, target), products in outcomes.found.items():
        answer.artifacts.extend(products.artifacts("", target, extras))
        if products.is_refuted:
            answer.failures.append(refutation("", target, products))
    answer.failures.extend(outcomes.failures)
    answer.cached = record.cached and outcomes.all_cached
    answer.toolchain.CopyFrom(keys.toolchain())
    return answer


async def inspect(
    cache: Cache, task: InspectFunction, routes: Sequence[Route]
) -> kiln_pb2.InspectFunctionResponse:
    """`routes` has one route, or none if there is nothing to lower."""
    ticket = Ticket()

    async def stage(name: str) -> Record:
        return await make_stage(cache, digests["stablehlo"], name, routes[0], ticket)

    async with cache.writing():
        record = await cache.run(task, ticket)
        answer = kiln_pb2.InspectFunctionResponse.FromString(record.value)
        digests = {each.kind: each.digest for each in answer.artifacts}
        later = [each for each in task.stages if each in (*FROM_STABLEHLO, *OPTIMIZED)]
        made = await asyncio.gather(*map(stage, later))
    digests |= {name: each.value.decode() for name, each in zip(later, made, strict=True)}
    del answer.artifacts[:]
    answer.artifacts.extend(_artifacts(task.stages, digests, routes))
    answer.cached = all(each.cached for each in (record, *made))
    answer.toolchain.CopyFrom(keys.toolchain())
    return answer


async def make_stage(
    cache: Cache, stablehlo_digest: str, stage: str, route: Route, ticket: Ticket
) -> Record:
    made_for = route.machine.fingerprint if stage in OPTIMIZED else ""
    task = MakeStage(stablehlo_digest, stage, route.target, made_for)
    return await cache.run(task, ticket, route.ahead)


def _artifacts(
    stages: Sequence[str], digests: dict[str, str], routes: Sequence[Route]
) -> Iterable[kiln_pb2.Artifact]:
    for stage in stages:
        artifact = kiln_pb2.Artifact(kind=stage, digest=digests[stage])
        if stage in OPTIMIZED:
            artifact.target, artifact.fingerprint = routes[0].target, routes[0].machine.fingerprint
        yield artifact
