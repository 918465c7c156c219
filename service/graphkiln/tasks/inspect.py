"""The tasks that answer questions about one function."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from graphkiln.compiler.builds import Build
from graphkiln.ir import limits
from graphkiln.options import Options
from graphkiln.store.store import Store
from graphkiln.tasks import records
from graphkiln.tasks.task import Progress, Task, read_blob
from graphkiln_client.v1 import kiln_pb2


@dataclass(frozen=True)
class _AboutAFunction(Task):
    counted_as = "function"

    input_digest: str
    options: Options
    max_input_bytes: int = field(default=limits.MAX_BYTES, kw_only=True)
    """For a packed input. It can refuse a result and not change one, so no key holds it."""

    def key_parts(self) -> dict[str, object]:
        return {"input": self.input_digest, "options": vars(self.options)}

    @property
    def uploads(self) -> tuple[str, ...]:
        return (self.input_digest,)


@dataclass(frozen=True)
class InspectFunction(_AboutAFunction):
    """Its record is an InspectFunctionResponse with the stages that TensorFlow makes."""

    kind = "inspect"
    table = "inspections"

    constants: tuple[str, ...]
    stages: tuple[str, ...]

    def key_parts(self) -> dict[str, object]:
        return super().key_parts() | {"constants": self.constants, "stages": self.stages}

    def blobs_of(self, record: bytes) -> Iterable[str]:
        return [e.digest for e in kiln_pb2.InspectFunctionResponse.FromString(record).artifacts]

    def make(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.inspection.function import inspect_function

        data = read_blob(store, self.input_digest)
        lowerings = records.StoredLowerings(store, self.build)
        found = inspect_function(
            data, self.options, self.constants, self.stages, lowerings, self.max_input_bytes
        )
        for stage, content in found.ir.items():
            found.answer.artifacts.add(kind=stage, digest=store.put_blob(content))
        return found.answer.SerializeToString()


@dataclass(frozen=True)
class ExtractFunction(_AboutAFunction):
    """Its record is an ExtractFunctionResponse."""

    kind = "extract"
    table = "extractions"

    function_name: str

    def key_parts(self) -> dict[str, object]:
        return super().key_parts() | {"name": self.function_name}

    def blobs_of(self, record: bytes) -> Iterable[str]:
        extraction = kiln_pb2.ExtractFunctionResponse.FromString(record)
        return extraction.function_digest, extraction.library_digest

    def make(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.inspection.extraction import extract_function

        found = extract_function(
            read_blob(store, self.input_digest),
            self.options,
            self.function_name,
            self.max_input_bytes,
        )
        return kiln_pb2.ExtractFunctionResponse(
            function=found.name,
            function_digest=store.put_blob(found.function),
            library_digest=store.put_blob(found.library),
            feeds=found.feeds,
            fetches=found.fetches,
        ).SerializeToString()


@dataclass(frozen=True)
class MakeStage(Task):
    """A stage that XLA makes of StableHLO."""

    kind = "stage"
    table = "stages"

    stablehlo_digest: str
    stage: str
    target: str
    fingerprint: str
    """Empty for a stage that suits every machine."""

    def key_parts(self) -> dict[str, object]:
        stablehlo, made_for = self.stablehlo_digest, self.fingerprint
        return {"stablehlo": stablehlo, "stage": self.stage, "fingerprint": made_for}

    def make(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.compiler.xla import make_stage

        stablehlo = read_blob(store, self.stablehlo_digest)
        return store.put_blob(make_stage(stablehlo, self.stage, Build(self.target))).encode()
