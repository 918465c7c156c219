"""The work that workers do.

The front process imports this module to name tasks, so each imports TensorFlow or jaxlib only
when it runs.
"""

import os
import time
from dataclasses import dataclass, field, replace
from typing import ClassVar

from graphkiln.compiler.builds import EXTRAS, Build, Compiled
from graphkiln.compiler.targets import CPU
from graphkiln.entries import builders
from graphkiln.entries.fork_server import BUILD_MODULE
from graphkiln.errors import NotFound
from graphkiln.jobs import keys, records, tunings
from graphkiln.jobs.engine import Progress
from graphkiln.jobs.worker_main import GPU_MEMORY_VARIABLE
from graphkiln.options import Options
from graphkiln.store.digests import key_of
from graphkiln.store.store import Store, StoreUnavailable
from graphkiln_client._shared.environments import Environment
from graphkiln_client.v1 import kiln_pb2, report_pb2

HEAVY_MODULES = (
    "graphkiln.pipeline",
    "graphkiln.compiler.xla",
    "graphkiln.ir.files",
    BUILD_MODULE,
    __name__,
)
"""What a warm worker has already imported."""
COMPILER_MODULES = ("graphkiln.compiler.xla", __name__)
"""The same for a worker that only compiles, and so needs no TensorFlow."""
SECONDS_BEFORE_TUNING_AGAIN = 3600


@dataclass(frozen=True)
class RewriteGraph:
    kind: ClassVar[str] = "rewrite"
    key: str
    input_digest: str
    options: Options
    debug_info_digest: str = ""
    build: str = field(default_factory=keys.build_key)
    """The server's, since the files on disk may have changed by the time a worker starts."""

    def find(self, store: Store) -> bytes | None:
        found = records.find_compilation(store, records.REWRITES, self.key)
        return None if found is None else found.SerializeToString()

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln import pipeline

        data = _read(store, self.input_digest)
        debug_info = _read(store, self.debug_info_digest) if self.debug_info_digest else b""
        lowerings = records.StoredLowerings(store, self.build)
        rewrite = pipeline.rewrite(data, self.options, lowerings, progress, debug_info)

        def put(blob: bytes | None) -> str:
            return "" if blob is None else store.put_blob(blob)

        result = kiln_pb2.Compilation(
            graph_digest=put(rewrite.graph),
            drawing_digest=put(rewrite.drawing),
            report=rewrite.report,
            seconds=rewrite.seconds,
        )
        before = ""
        for run in rewrite.passes:
            after = put(run.graph)
            result.passes.add(
                name=run.name,
                seconds=run.seconds,
                before_digest=before,
                after_digest=after,
                drawing_digest=put(run.drawing),
            )
            before = after
        for program in rewrite.programs:
            contents = {"function": program.function}
            if program.lowered is not None:
                contents["stablehlo"] = program.lowered.stablehlo
            for kind, blob in contents.items():
                result.artifacts.add(cluster=program.name, kind=kind, digest=store.put_blob(blob))
        record = result.SerializeToString()
        store.put_record(records.REWRITES, self.key, record)
        return record


@dataclass(frozen=True)
class SpecializeCluster:
    kind: ClassVar[str] = "specialize"
    key: str
    request: bytes
    """A SpecializeRequest."""
    build: str = field(default_factory=keys.build_key)

    def find(self, store: Store) -> bytes | None:
        return records.find_answer(
            store, records.SPECIALIZATIONS, self.key, kiln_pb2.SpecializeResponse
        )

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln import pipeline

        request = kiln_pb2.SpecializeRequest.FromString(self.request)
        lowered = pipeline.specialize(
            _read(store, request.function_digest),
            list(request.specs),
            list(request.constants),
            records.StoredLowerings(store, self.build),
        )
        result = kiln_pb2.SpecializeResponse(binding=lowered.binding)
        result.artifacts.add(kind="stablehlo", digest=store.put_blob(lowered.stablehlo))
        record = result.SerializeToString()
        store.put_record(records.SPECIALIZATIONS, self.key, record)
        return record


@dataclass(frozen=True)
class CompileCluster:
    kind: ClassVar[str] = "compile"
    table: ClassVar[str] = records.EXECUTABLES
    record_key: str
    stablehlo_digest: str
    build: Build
    fingerprint: str

    @property
    def key(self) -> str:
        """Equal clusters are one task, whatever names their StableHLO holds."""
        return key_of(record=self.record_key, extras=self.build.extras, made_by=self.fingerprint)

    def find(self, store: Store) -> bytes | None:
        found = records.find_products(store, self.table, self.record_key, self.build.extras)
        is_same = found and records.Products.parse(found).fingerprint == self.fingerprint
        return found if is_same else None

    def run(self, store: Store, progress: Progress) -> bytes:
        # The record describes one compile, so this one also makes what the last one had.
        earlier = store.get_record(self.table, self.record_key)
        kinds = {*self.build.extras, *(records.Products.parse(earlier).digests if earlier else ())}
        build = replace(self.build, extras=tuple(kind for kind in EXTRAS if kind in kinds))
        stablehlo = _read(store, self.stablehlo_digest)
        started = time.monotonic()
        compiled = self.compile(store, stablehlo, build)
        seconds = time.monotonic() - started
        made = {"executable": compiled.executable, **compiled.extras}
        digests = dict.fromkeys(build.extras, "")
        digests |= {kind: store.put_blob(content) for kind, content in made.items()}
        record = records.Products(
            self.fingerprint, compiled.autotuned, digests, seconds
        ).serialize()
        store.put_record(self.table, self.record_key, record)
        return record

    def compile(self, store: Store, stablehlo: bytes, build: Build) -> Compiled:
        from graphkiln.compiler.xla import compile_ahead

        return compile_ahead(stablehlo, build)


@dataclass(frozen=True)
class AutotuneCluster(CompileCluster):
    """For a worker that has a GPU."""

    kind: ClassVar[str] = "autotune"
    table: ClassVar[str] = records.AUTOTUNED

    def failed_lately(self, store: Store) -> bool:
        failed_at = store.get_record(records.GPU_FAILURES, self.attempt)
        return time.time() - float(failed_at or 0) < SECONDS_BEFORE_TUNING_AGAIN

    @property
    def attempt(self) -> str:
        return key_of(executable=self.record_key, tuner=self.fingerprint)

    def run(self, store: Store, progress: Progress) -> bytes:
        try:
            return super().run(store, progress)
        except StoreUnavailable:
            raise
        except Exception:
            store.put_record(records.GPU_FAILURES, self.attempt, str(time.time()).encode())
            raise

    def compile(self, store: Store, stablehlo: bytes, build: Build) -> Compiled:
        from graphkiln.compiler.xla import compile_on_gpu

        shared = tunings.of_this_worker(self.fingerprint)
        shared.fetch(store)
        memory_fraction = float(os.environ[GPU_MEMORY_VARIABLE])
        compiled = compile_on_gpu(stablehlo, build, shared.directory, memory_fraction)
        shared.publish(store)
        return compiled


@dataclass(frozen=True)
class BuildEntry:
    """For a worker that has the TensorFlow of the fingerprint."""

    kind: ClassVar[str] = "entry"
    key: str
    function_digest: str
    stablehlo_digest: str
    """Empty if the job has to launch the cluster's own function, since its inputs can change."""
    binding: bytes
    in_place: bool
    fingerprint: str

    def find(self, store: Store) -> bytes | None:
        return records.find_products(store, records.EXECUTABLES, self.key, ())

    def run(self, store: Store, progress: Progress) -> bytes:
        stablehlo = _read(store, self.stablehlo_digest) if self.stablehlo_digest else b""
        function = _read(store, self.function_digest)
        binding = report_pb2.Binding.FromString(self.binding)
        started = time.monotonic()
        entry = builders.build(function, stablehlo, binding, self.in_place, self.fingerprint)
        seconds = time.monotonic() - started
        on_a_card = Environment.parse(self.fingerprint).target != CPU
        digests = {"entry": store.put_blob(entry)}
        record = records.Products(self.fingerprint, on_a_card, digests, seconds).serialize()
        store.put_record(records.EXECUTABLES, self.key, record)
        return record


@dataclass(frozen=True)
class PrintGraph:
    kind: ClassVar[str] = "print"
    graph_digest: str

    @property
    def key(self) -> str:
        return self.graph_digest

    def find(self, store: Store) -> bytes | None:
        return records.find_digest(store, records.GRAPH_TEXTS, self.key)

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.ir.files import graph_as_text

        text = graph_as_text(_read(store, self.graph_digest)).encode()
        return records.put_content(store, records.GRAPH_TEXTS, self.graph_digest, text)


@dataclass(frozen=True)
class InspectFunction:
    kind: ClassVar[str] = "inspect"
    key: str
    input_digest: str
    options: Options
    constants: tuple[str, ...]
    stages: tuple[str, ...]
    build: str = field(default_factory=keys.build_key)

    def find(self, store: Store) -> bytes | None:
        return records.find_answer(
            store, records.INSPECTIONS, self.key, kiln_pb2.InspectFunctionResponse
        )

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.inspection.function import inspect_function

        data = _read(store, self.input_digest)
        lowerings = records.StoredLowerings(store, self.build)
        found = inspect_function(data, self.options, self.constants, self.stages, lowerings)
        for stage, content in found.ir.items():
            found.answer.artifacts.add(kind=stage, digest=store.put_blob(content))
        record = found.answer.SerializeToString()
        store.put_record(records.INSPECTIONS, self.key, record)
        return record


@dataclass(frozen=True)
class MakeStage:
    kind: ClassVar[str] = "stage"
    key: str
    stablehlo_digest: str
    stage: str
    build: Build

    def find(self, store: Store) -> bytes | None:
        return records.find_digest(store, records.STAGES, self.key)

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.compiler.xla import make_stage

        content = make_stage(_read(store, self.stablehlo_digest), self.stage, self.build)
        return records.put_content(store, records.STAGES, self.key, content)


@dataclass(frozen=True)
class ExtractFunction:
    kind: ClassVar[str] = "extract"
    key: str
    input_digest: str
    options: Options
    name: str

    def find(self, store: Store) -> bytes | None:
        return records.find_extraction(store, self.key)

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.inspection.extraction import extract_function

        found = extract_function(_read(store, self.input_digest), self.options, self.name)
        record = kiln_pb2.ExtractFunctionResponse(
            function=found.name,
            function_digest=store.put_blob(found.function),
            library_digest=store.put_blob(found.library),
            feeds=found.feeds,
            fetches=found.fetches,
        ).SerializeToString()
        store.put_record(records.EXTRACTIONS, self.key, record)
        return record


def _read(store: Store, digest: str) -> bytes:
    try:
        return store.read_blob(digest)
    except NotFound:
        # It was there when the task was made, so the fault is not the caller's.
        raise StoreUnavailable(f"The blob {digest} was lost during the work. Try again.") from None


KINDS = tuple(
    task.kind
    for task in (
        *(RewriteGraph, SpecializeCluster, CompileCluster, AutotuneCluster, PrintGraph),
        *(BuildEntry, InspectFunction, MakeStage, ExtractFunction),
    )
)
