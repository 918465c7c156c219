"""The tasks that make a cluster's executable. The record of each is a `Products`."""

import functools
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from graphkiln.compiler.builds import Build, Compiled
from graphkiln.compiler.targets import CPU
from graphkiln.entries import builders
from graphkiln.options import EXTRAS
from graphkiln.proofs import proving
from graphkiln.store.digests import key_of
from graphkiln.store.store import Store, StoreUnavailable
from graphkiln.tasks import records, tunings
from graphkiln.tasks.records import Products
from graphkiln.tasks.task import Progress, Task, read_blob
from graphkiln_client._shared.environments import Environment
from graphkiln_client.v1 import report_pb2

GPU_MEMORY_VARIABLE = "GRAPHKILN_GPU_MEMORY"
"""Tells a GPU worker's tasks the share of its device's memory that they may take."""
SECONDS_BEFORE_TUNING_AGAIN = 3600


@dataclass(frozen=True)
class CompileCluster(Task):
    kind = "compile"
    table = records.EXECUTABLES
    counted_as = "executable"

    executable_key: str
    """Equal clusters have one, whatever names their StableHLO holds."""
    stablehlo_digest: str
    wanted: Build
    fingerprint: str
    function_digest: str
    binding: bytes

    def key_parts(self) -> dict[str, object]:
        extras, made_by = self.wanted.extras, self.fingerprint
        return {"executable": self.executable_key, "extras": extras, "made_by": made_by}

    def find(self, store: Store) -> bytes | None:
        """An autotuned executable will do too."""
        wanted = self.wanted
        return records.find_executable(store, self.executable_key, wanted.target, wanted.extras)

    def run(self, store: Store, progress: Progress) -> bytes:
        # The record describes one compile, so this one also makes what the last one had.
        earlier = store.get_record(self.table, self.executable_key)
        kinds = {*self.wanted.extras, *(Products.parse(earlier).digests if earlier else ())}
        wanted = replace(self.wanted, extras=tuple(kind for kind in EXTRAS if kind in kinds))
        stablehlo = read_blob(store, self.stablehlo_digest)
        started = time.monotonic()
        compiled, verdict = proving.compile_and_prove(
            self.subject(store),
            lambda flags: self.compile(
                store, stablehlo, replace(wanted, flags=wanted.flags + flags)
            ),
            lambda made: made.executable,
        )
        seconds = time.monotonic() - started
        digests = {}
        if compiled is not None:
            made = {"executable": compiled.executable, **compiled.extras}
            digests = dict.fromkeys(wanted.extras, "")
            digests |= {kind: store.put_blob(content) for kind, content in made.items()}
        autotuned = bool(compiled and compiled.autotuned)
        record = Products(self.fingerprint, autotuned, digests, seconds, *verdict).serialize()
        store.put_record(self.table, self.executable_key, record)
        return record

    def proof_in(self, record: bytes) -> str:
        return Products.parse(record).proof

    def subject(self, store: Store) -> proving.Subject:
        own = builders.own_fingerprint()
        return proving.Subject(
            read_blob(store, self.function_digest),
            report_pb2.Binding.FromString(self.binding),
            own,
            self.wanted.target,
            "graphkiln.proofs.steps:prove_executable",
            self.obstacle() if own else "its worker has no TensorFlow to compare it with",
            float(os.environ.get(GPU_MEMORY_VARIABLE, 0)),
        )

    def obstacle(self) -> str:
        if self.wanted.target != CPU:
            return "it was compiled without a GPU to run it on"
        return "it is for another processor than its worker's" if self.wanted.description else ""

    def compile(self, store: Store, stablehlo: bytes, wanted: Build) -> Compiled:
        from graphkiln.compiler.xla import compile_ahead

        return compile_ahead(stablehlo, wanted)


@dataclass(frozen=True)
class AutotuneCluster(CompileCluster):
    """For a worker that has a GPU."""

    kind = "autotune"
    table = records.AUTOTUNED
    counted_as = ""

    @property
    def attempt(self) -> str:
        return key_of(executable=self.executable_key, tuner=self.fingerprint)

    def obstacle(self) -> str:
        return ""

    def failed_lately(self, store: Store) -> bool:
        failed_at = store.get_record(records.GPU_FAILURES, self.attempt)
        return time.time() - float(failed_at or 0) < SECONDS_BEFORE_TUNING_AGAIN

    def find(self, store: Store) -> bytes | None:
        found = records.find_products(store, self.table, self.executable_key, self.wanted.extras)
        return found if found and Products.parse(found).fingerprint == self.fingerprint else None

    def run(self, store: Store, progress: Progress) -> bytes:
        try:
            return super().run(store, progress)
        except StoreUnavailable:
            raise
        except Exception:
            store.put_record(records.GPU_FAILURES, self.attempt, str(time.time()).encode())
            raise

    def compile(self, store: Store, stablehlo: bytes, wanted: Build) -> Compiled:
        from graphkiln.compiler.xla import compile_on_gpu

        shared = tunings.of_this_worker(self.fingerprint)
        shared.fetch(store)
        memory_fraction = float(os.environ[GPU_MEMORY_VARIABLE])
        compiled = compile_on_gpu(stablehlo, wanted, shared.directory, memory_fraction)
        shared.publish(store)
        return compiled


@dataclass(frozen=True)
class BuildEntry(Task):
    """For a worker that has the TensorFlow of the fingerprint."""

    kind = "entry"
    table = records.EXECUTABLES
    counted_as = "executable"

    executable_key: str
    function_digest: str
    stablehlo_digest: str
    """Empty if the job has to launch the cluster's own function, since its inputs can change."""
    binding: bytes
    in_place: bool
    fingerprint: str

    @functools.cached_property
    def key(self) -> str:
        return self.executable_key

    def proof_in(self, record: bytes) -> str:
        return Products.parse(record).proof

    def blobs_of(self, record: bytes) -> Iterable[str]:
        return Products.parse(record).digests.values()

    def make(self, store: Store, progress: Progress) -> bytes:
        stablehlo = read_blob(store, self.stablehlo_digest) if self.stablehlo_digest else b""
        function = read_blob(store, self.function_digest)
        binding = report_pb2.Binding.FromString(self.binding)
        started = time.monotonic()
        target = Environment.parse(self.fingerprint).target
        step = "graphkiln.proofs.steps:prove_entry"
        entry, verdict = proving.compile_and_prove(
            proving.Subject(function, binding, self.fingerprint, target, step),
            functools.partial(
                builders.build, function, stablehlo, binding, self.in_place, self.fingerprint
            ),
            bytes,
        )
        seconds = time.monotonic() - started
        digests = {} if entry is None else {"entry": store.put_blob(entry)}
        return Products(self.fingerprint, target != CPU, digests, seconds, *verdict).serialize()
