"""Assembles a request's result from the workers' records, so that no front end stores one."""

import asyncio
import copy
import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from cachetools import LRUCache

from graphkiln.errors import miscompiled
from graphkiln.options import TENSORFLOW
from graphkiln.service import released_plans, status_records
from graphkiln.service.plans import Plan
from graphkiln.service.programs import Program, programs_of, wanted_executables
from graphkiln.service.shortfall import shortfall
from graphkiln.service.status_records import StatusRecord
from graphkiln.store.store import Store
from graphkiln.tasks import keys, records
from graphkiln.tasks.records import Products
from graphkiln.workers.single_flight import SingleFlight
from graphkiln_client.v1.kiln_pb2 import Compilation, CompileFailure, Error, Toolchain

_TRUSTED_SECONDS = 1.0
"""How long a result is served from memory before it is read again."""
_MOST_FILES_WATCHED = 100
_MOST_REMEMBERED = 256
_MOST_REMEMBERED_BYTES = 32 << 20

Found = Mapping[tuple[str, str], Products]
"""By cluster and target."""


def assemble(
    rewrite: Compilation, key: str, plan: Plan, found: Found, executable_seconds: float
) -> Compilation:
    """Completes the rewrite's record, whether its parts have just been made or were stored."""
    clusters = {each.name: each for each in rewrite.report.clusters}
    for (cluster, target), products in found.items():
        artifacts = products.artifacts(cluster, target, plan.artifacts)
        rewrite.artifacts.extend(artifacts)
        clusters[cluster].proofs.extend(each.proof for each in artifacts if each.HasField("proof"))
        if products.is_refuted:
            rewrite.failures.append(refutation(cluster, target, products))
    if plan.fingerprints:
        wanted = wanted_executables(programs_of(rewrite), list(plan.fingerprints))
        failed = [pair for pair in wanted if pair not in found or found[pair].is_refuted]
        rewrite.warning = shortfall(rewrite.report, failed)
    rewrite.seconds["executables"] = executable_seconds
    rewrite.id, rewrite.state = key, "succeeded"
    rewrite.toolchain.MergeFrom(Toolchain(**plan.toolchain))
    return rewrite


def refutation(cluster: str, target: str, products: Products) -> CompileFailure:
    """For a cluster that no rewrite takes out: one of open shapes, or of a request's own passes."""
    error = Error(code="FAILED_PRECONDITION", message=miscompiled(products.proof_detail))
    return CompileFailure(cluster=cluster, target=target, error=error)


def note_refuted(refuted: dict[str, str], programs: Mapping[str, Program], found: Found) -> bool:
    """Returns whether any is new, so that the graph has to be rewritten again."""
    known = len(refuted)
    for (cluster, _), products in found.items():
        if products.is_refuted:
            refuted.setdefault(programs[cluster].binding.key, products.proof_detail)
    return len(refuted) > known


@dataclass
class Result:
    """As much of a result as the store holds."""

    compilation: Compilation
    """Shared among hits, so it is never changed."""
    found: Found
    lacking: list[tuple[str, str]]
    """The clusters and targets that have no executable."""
    refuted: Mapping[str, str]
    """The clusters that its rewrite left on the host, as RewriteGraph takes them."""
    made_in_seconds: float
    read_from: Store
    read_at: float = field(default_factory=time.monotonic)

    @functools.cached_property
    def blobs(self) -> set[str]:
        return records.blobs_of(self.compilation)

    @functools.cached_property
    def weight(self) -> int:
        return max(self.compilation.ByteSize(), _MOST_REMEMBERED_BYTES // _MOST_REMEMBERED)


class Results:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tenant = ""
        self._recent: LRUCache[tuple[str, str], Result] = LRUCache(
            _MOST_REMEMBERED_BYTES, lambda result: result.weight
        )
        self._readings: SingleFlight[tuple[StatusRecord | None, Result | None]] = SingleFlight()

    def for_tenant(self, name: str) -> Self:
        """Shares the bound on memory, and no result."""
        view = copy.copy(self)
        view._store, view._tenant = self._store.for_tenant(name), name
        view._readings = SingleFlight()
        return view

    async def find(self, key: str) -> Result | None:
        return self._remembered(key) or (await self._readings.run(key, lambda: self._read(key)))[1]

    async def status(self, key: str) -> Compilation | None:
        """The result, or else what the front end that took the request last said of it."""
        result = self._remembered(key)
        return _status(None, result) if result else _status(*await self._read(key))

    async def peek(self, key: str) -> Compilation | None:
        """`status` for a list, which must not keep what it shows from being evicted."""
        return await asyncio.to_thread(lambda: _status(*_read(self._store.peeking(), key)))

    def forget_those_with(self, digest: str) -> None:
        for name in [name for name, each in self._recent.items() if digest in each.blobs]:
            del self._recent[name]

    def _remembered(self, key: str) -> Result | None:
        result = self._recent.get((self._tenant, key))
        if result is None or time.monotonic() - result.read_at > _TRUSTED_SECONDS:
            return None
        return result if result.read_from.looks_unchanged(_MOST_FILES_WATCHED) else None

    async def _read(self, key: str) -> tuple[StatusRecord | None, Result | None]:
        record, result = await asyncio.to_thread(_read, self._store.watching(), key)
        self._recent.pop((self._tenant, key), None)
        if result and not result.lacking and result.weight <= _MOST_REMEMBERED_BYTES:
            self._recent[self._tenant, key] = result
        return record, result


def _read(store: Store, key: str) -> tuple[StatusRecord | None, Result | None]:
    record = status_records.read(store, key)
    return record, record and _stored_result(store, key, record)


def _status(record: StatusRecord | None, result: Result | None) -> Compilation | None:
    if result is not None:
        failures = record.status.failures if record else ()
        failed = {(each.cluster, each.target): each for each in failures}
        if all(pair in failed for pair in result.lacking):
            compilation = Compilation()
            compilation.CopyFrom(result.compilation)
            compilation.cached = False
            compilation.changed_parts.extend(record.status.changed_parts if record else ())
            compilation.failures.extend(failed[pair] for pair in result.lacking)
            return compilation
    return record.status if record and record.status.state != "succeeded" else None


def _stored_result(store: Store, key: str, record: StatusRecord) -> Result | None:
    plan = record.plan
    refuted: dict[str, str] = {}
    while rewrite := records.find_rewrite(store, keys.rewrite_key(plan.rewrite, refuted)):
        programs = programs_of(rewrite)
        wanted = wanted_executables(programs, list(plan.fingerprints))
        found = _stored_products(store, plan, rewrite, programs, wanted)
        if not note_refuted(refuted, programs, found):
            seconds = sum(rewrite.seconds.values()) + sum(each.seconds for each in found.values())
            waited = record.status.seconds.get("executables", 0.0)
            compilation = assemble(rewrite, key, plan, found, waited)
            compilation.cached = True
            lacking = [each for each in wanted if each not in found]
            return Result(compilation, found, lacking, refuted, seconds, store)
    return None


def _stored_products(
    store: Store,
    plan: Plan,
    rewrite: Compilation,
    programs: Mapping[str, Program],
    wanted: list[tuple[str, str]],
) -> Found:
    clusters = {each.name: each for each in rewrite.report.clusters}

    def find(pair: tuple[str, str]) -> bytes | None:
        program, target = programs[pair[0]], pair[1]
        variant: object = None
        if plan.executables == TENSORFLOW:
            variant = program.entry_variant
        elif plan.executables == released_plans.STACKED:
            variant = released_plans.stacked_variant(clusters[pair[0]])
        made_for = plan.fingerprints[target]
        key = keys.executable_key(program.binding.key, made_for, variant, plan.build)
        return records.find_executable(store, key, target, plan.artifacts)

    stored = zip(wanted, store.map(find, wanted), strict=True)
    return {pair: Products.parse(each) for pair, each in stored if each is not None}
