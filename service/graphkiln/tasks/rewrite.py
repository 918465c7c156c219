"""The tasks that rewrite a graph, lower one of its clusters, or print it."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from graphkiln.ir import limits
from graphkiln.options import Options
from graphkiln.store.digests import digest_of
from graphkiln.store.store import Store
from graphkiln.tasks import keys, records
from graphkiln.tasks.task import Progress, Task, read_blob
from graphkiln_client.v1 import kiln_pb2, report_pb2


@dataclass(frozen=True)
class RewriteGraph(Task):
    """Its record is a Compilation without executables."""

    kind = "rewrite"
    table = records.REWRITES
    is_followed = True

    input_digest: str
    options: Options
    debug_info_digest: str = ""
    refuted: tuple[tuple[str, str], ...] = ()
    """The key of each cluster to leave on the host, and what was wrong with its executable."""
    max_input_bytes: int = field(default=limits.MAX_BYTES, kw_only=True)
    """For a packed input. It can refuse a result and not change one, so no key holds it."""

    @functools.cached_property
    def key(self) -> str:
        first = keys.Key.of({**self.key_parts(), "build": self.build}).digest
        return keys.rewrite_key(first, dict(self.refuted))

    def key_parts(self) -> dict[str, object]:
        options = dict(vars(self.options))
        del options["executables"], options["artifacts"]
        return {"input": self.input_digest, "debug_info": self.debug_info_digest, **options}

    def blobs_of(self, record: bytes) -> Iterable[str]:
        return records.blobs_of(kiln_pb2.Compilation.FromString(record))

    def make(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.rewrite import rewrite

        data = read_blob(store, self.input_digest)
        debug_info = read_blob(store, self.debug_info_digest) if self.debug_info_digest else b""
        lowerings = records.StoredLowerings(store, self.build)
        made = rewrite(
            data,
            self.options,
            lowerings,
            progress,
            debug_info,
            dict(self.refuted),
            self.max_input_bytes,
        )

        def put(blob: bytes | None) -> str:
            return "" if blob is None else store.put_blob(blob)

        result = kiln_pb2.Compilation(
            graph_digest=put(made.graph),
            drawing_digest=put(made.drawing),
            report=made.report,
            seconds=made.seconds,
        )
        before = ""
        for run in made.passes:
            after = put(run.graph)
            result.passes.add(
                name=run.name,
                seconds=run.seconds,
                before_digest=before,
                after_digest=after,
                drawing_digest=put(run.drawing),
            )
            before = after
        for program in made.programs:
            contents = {"function": program.function}
            if program.lowered is not None:
                contents["stablehlo"] = program.lowered.stablehlo
            for kind, blob in contents.items():
                result.artifacts.add(cluster=program.name, kind=kind, digest=store.put_blob(blob))
        record = result.SerializeToString()
        if made.without_stacks:
            result.report.CopyFrom(made.without_stacks.report)
            result.drawing_digest = put(made.without_stacks.drawing)
            bare = replace(self, debug_info_digest="")
            store.put_record(self.table, bare.key, result.SerializeToString())
        return record


@dataclass(frozen=True)
class SpecializeCluster(Task):
    """Its record is a SpecializeResponse without executables."""

    kind = "specialize"
    table = "specializations"
    counted_as = "specialization"
    is_followed = True

    function_digest: str
    specs: tuple[str, ...]
    constants: tuple[bytes, ...]
    """Each is a ConstantValue."""

    def key_parts(self) -> dict[str, object]:
        constants = list(map(digest_of, self.constants))
        return {"function": self.function_digest, "specs": self.specs, "constants": constants}

    def blobs_of(self, record: bytes) -> Iterable[str]:
        return [each.digest for each in kiln_pb2.SpecializeResponse.FromString(record).artifacts]

    @property
    def uploads(self) -> tuple[str, ...]:
        return (self.function_digest,)

    def make(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.lowering import specialize

        lowered = specialize(
            read_blob(store, self.function_digest),
            self.specs,
            list(map(report_pb2.ConstantValue.FromString, self.constants)),
            records.StoredLowerings(store, self.build),
        )
        result = kiln_pb2.SpecializeResponse(binding=lowered.binding)
        result.artifacts.add(kind="stablehlo", digest=store.put_blob(lowered.stablehlo))
        return result.SerializeToString()


@dataclass(frozen=True)
class PrintGraph(Task):
    kind = "print"
    table = "graph-texts"

    graph_digest: str

    def key_parts(self) -> dict[str, object]:
        return {"graph": self.graph_digest}

    def make(self, store: Store, progress: Progress) -> bytes:
        from graphkiln.ir.serde.files import graph_as_text

        return store.put_blob(graph_as_text(read_blob(store, self.graph_digest)).encode()).encode()
