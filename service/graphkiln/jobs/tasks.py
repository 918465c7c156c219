"""The work that workers do.

The front process imports this module to name tasks, so each imports TensorFlow or jaxlib only
when it runs.
"""

import os
from dataclasses import dataclass, field, replace
from typing import ClassVar

from graphkiln.compiler.builds import EXTRAS, Build, Compiled
from graphkiln.jobs import keys, records, tunings
from graphkiln.jobs.engine import Progress
from graphkiln.jobs.worker_main import GPU_MEMORY_VARIABLE
from graphkiln.options import Options
from graphkiln.store.store import Store
from graphkiln_client.v1 import kiln_pb2

HEAVY_MODULES = ("graphkiln.pipeline", "graphkiln.compiler.xla", "graphkiln.ir.files", __name__)
"""What a warm worker has already imported."""
GPU_MODULES = ("graphkiln.compiler.xla", __name__)
"""The same for a GPU worker, which only compiles and needs no TensorFlow."""


@dataclass(frozen=True)
class RewriteGraph:
    kind: ClassVar[str] = "rewrite"
    key: str
    input_digest: str
    options: Options
    debug_info_digest: str = ""
    build: str = field(default_factory=keys.build_key)
    """The server's, since the files on disk may have changed by the time a worker starts."""

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln import pipeline

        data = store.read_blob(self.input_digest)
        debug_info = store.read_blob(self.debug_info_digest) if self.debug_info_digest else b""
        lowerings = records.StoredLowerings(store, self.build)
        rewrite = pipeline.rewrite(data, self.options, lowerings, progress, debug_info)
        result = kiln_pb2.Compilation(
            graph_digest=store.put_blob(rewrite.graph),
            report=rewrite.report,
            seconds=rewrite.seconds,
        )
        before = ""
        for run in rewrite.passes:
            after = "" if run.graph is None else store.put_blob(run.graph)
            result.passes.add(
                name=run.name, seconds=run.seconds, before_digest=before, after_digest=after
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

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln import pipeline

        request = kiln_pb2.SpecializeRequest.FromString(self.request)
        lowered = pipeline.specialize(
            store.read_blob(request.function_digest),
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
    key: str
    stablehlo_digest: str
    build: Build
    fingerprint: str

    def run(self, store: Store, progress: Progress) -> bytes:
        # The record describes one compile, so this one also makes what the last one had.
        earlier = store.get_record(self.table, self.key)
        kinds = {*self.build.extras, *(records.Products.parse(earlier).digests if earlier else ())}
        build = replace(self.build, extras=tuple(kind for kind in EXTRAS if kind in kinds))
        compiled = self.compile(store, store.read_blob(self.stablehlo_digest), build)
        made = {"executable": compiled.executable, **compiled.extras}
        digests = dict.fromkeys(build.extras, "")
        digests |= {kind: store.put_blob(content) for kind, content in made.items()}
        record = records.Products(self.fingerprint, compiled.autotuned, digests).serialize()
        store.put_record(self.table, self.key, record)
        return record

    def compile(self, store: Store, stablehlo: bytes, build: Build) -> Compiled:
        from graphkiln.compiler.xla import compile_ahead

        return compile_ahead(stablehlo, build)


@dataclass(frozen=True)
class AutotuneCluster(CompileCluster):
    """For a worker that has a GPU."""

    kind: ClassVar[str] = "autotune"
    table: ClassVar[str] = records.AUTOTUNED

    def compile(self, store: Store, stablehlo: bytes, build: Build) -> Compiled:
        from graphkiln.compiler.xla import compile_on_gpu

        shared = tunings.of_this_worker(self.fingerprint)
        shared.fetch(store)
        memory_fraction = float(os.environ[GPU_MEMORY_VARIABLE])
        compiled = compile_on_gpu(stablehlo, build, shared.directory, memory_fraction)
        shared.publish(store)
        return compiled


@dataclass(frozen=True)
class PrintGraph:
    kind: ClassVar[str] = "print"
    graph_digest: str

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.ir.files import graph_as_text

        text = graph_as_text(store.read_blob(self.graph_digest)).encode()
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

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.inspection.function import inspect_function

        data = store.read_blob(self.input_digest)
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

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.compiler.xla import make_stage

        content = make_stage(store.read_blob(self.stablehlo_digest), self.stage, self.build)
        return records.put_content(store, records.STAGES, self.key, content)


@dataclass(frozen=True)
class ExtractFunction:
    kind: ClassVar[str] = "extract"
    key: str
    input_digest: str
    options: Options
    name: str

    def run(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.inspection.extraction import extract_function

        found = extract_function(store.read_blob(self.input_digest), self.options, self.name)
        record = kiln_pb2.ExtractFunctionResponse(
            function=found.name,
            function_digest=store.put_blob(found.function),
            library_digest=store.put_blob(found.library),
            feeds=found.feeds,
            fetches=found.fetches,
        ).SerializeToString()
        store.put_record(records.EXTRACTIONS, self.key, record)
        return record


KINDS = tuple(
    task.kind
    for task in (
        *(RewriteGraph, SpecializeCluster, CompileCluster, AutotuneCluster, PrintGraph),
        *(InspectFunction, MakeStage, ExtractFunction),
    )
)
