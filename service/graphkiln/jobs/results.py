"""Assembles a request's result from the workers' records, so that no front end stores one."""

import asyncio
import time
from dataclasses import dataclass, field

from graphkiln.jobs import keys, notes, records, released_store
from graphkiln.jobs.cache import Cache
from graphkiln.jobs.programs import programs_of, wanted_executables
from graphkiln.jobs.records import Products
from graphkiln.jobs.single_flight import SingleFlight
from graphkiln.options import TENSORFLOW
from graphkiln.store.store import Store
from graphkiln_client.v1.kiln_pb2 import Compilation, Toolchain

_TRUSTED_SECONDS = 1.0
"""How long a result is served from memory before it is read again."""
_MOST_FILES_WATCHED = 100


@dataclass
class Result:
    """As much of a result as the store holds."""

    compilation: Compilation
    """Shared among hits, so it is never changed."""
    lacking: list[tuple[str, str]]
    """The clusters and targets that have no executable."""
    executables: list[tuple[str, str, str]]
    """The cluster, target and fingerprint of the others."""
    made_in_seconds: float
    read_from: Store
    read_at: float = field(default_factory=time.monotonic)
    blobs: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.blobs = records.blobs_of(self.compilation)


class Results:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._store = cache.store
        self._readings: SingleFlight[Result | None] = SingleFlight()

    async def find(self, key: str) -> Result | None:
        return self._remembered(key) or await self._readings.run(key, lambda: self._find(key))

    async def status(self, key: str) -> Compilation | None:
        """The result, or else what the front end that took the request last said of it."""
        result = self._remembered(key)
        note, result = (None, result) if result else await self._read(key)
        if note or result:
            return _status(note, result)
        return await asyncio.to_thread(records.find_compilation, self._store, records.RESULTS, key)

    async def peek(self, key: str) -> Compilation | None:
        """`status` for a list, which must not keep what it shows from being evicted."""
        return await asyncio.to_thread(lambda: _status(*_read(self._store.peeking(), key)))

    def _remembered(self, key: str) -> Result | None:
        result = self._cache.results.get((self._cache.tenant, key))
        if result is None or time.monotonic() - result.read_at > _TRUSTED_SECONDS:
            return None
        return result if result.read_from.looks_unchanged(_MOST_FILES_WATCHED) else None

    async def _find(self, key: str) -> Result | None:
        return (await self._read(key))[1]

    async def _read(self, key: str) -> tuple[notes.Note | None, Result | None]:
        note, result = await asyncio.to_thread(_read, self._store.watching(), key)
        recent, name = self._cache.results, (self._cache.tenant, key)
        if result is None or result.lacking:
            recent.drop(name)
        else:
            recent.put(name, result, result.compilation.ByteSize())
        return note, result


def _read(store: Store, key: str) -> tuple[notes.Note | None, Result | None]:
    note = notes.read(store, key)
    return note, note and _assemble(store, key, note)


def _status(note: notes.Note | None, result: Result | None) -> Compilation | None:
    if result is not None:
        failures = note.status.failures if note else ()
        failed = {(each.cluster, each.target): each for each in failures}
        if all(pair in failed for pair in result.lacking):
            compilation = Compilation()
            compilation.CopyFrom(result.compilation)
            compilation.cached = False
            compilation.failures.extend(failed[pair] for pair in result.lacking)
            return compilation
    return note.status if note and note.status.state != "succeeded" else None


def _assemble(store: Store, request_key: str, note: notes.Note) -> Result | None:
    plan = note.plan
    compilation = records.find_compilation(store, records.REWRITES, plan.rewrite)
    if compilation is None:
        return None
    programs = programs_of(compilation)
    clusters = {each.name: each for each in compilation.report.clusters}
    wanted = wanted_executables(programs, list(plan.fingerprints))

    def find(pair: tuple[str, str]) -> bytes | None:
        program, target = programs[pair[0]], pair[1]
        variant: object = None
        if plan.executables == TENSORFLOW:
            variant = program.entry_variant
        elif plan.executables == released_store.STACKED:
            variant = released_store.stacked_variant(clusters[pair[0]])
        made_for = plan.fingerprints[target]
        key = keys.executable_key(program.binding.key, made_for, variant, plan.build)
        return records.find_executable(store, key, target, plan.artifacts)

    seconds = sum(compilation.seconds.values())
    lacking, executables = [], []
    for (cluster, target), record in zip(wanted, store.map(find, wanted), strict=True):
        if record is None:
            lacking.append((cluster, target))
            continue
        products = Products.parse(record)
        compilation.artifacts.extend(products.artifacts(cluster, target, plan.artifacts))
        executables.append((cluster, target, products.fingerprint))
        seconds += products.seconds
    compilation.seconds["executables"] = note.status.seconds.get("executables", 0.0)
    compilation.id = request_key
    compilation.state = "succeeded"
    compilation.cached = True
    compilation.toolchain.MergeFrom(Toolchain(**plan.toolchain))
    return Result(compilation, lacking, executables, seconds, store)
