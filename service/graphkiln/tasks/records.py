"""The tables that several tasks or front ends read, and what their records hold."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

from graphkiln.compiler.targets import CPU
from graphkiln.proofs.outcomes import REFUTED
from graphkiln.store.digests import key_of
from graphkiln.store.store import Store
from graphkiln_client.v1 import kiln_pb2, report_pb2

REWRITES = "rewrites"
"""A Compilation without executables, by rewrite key."""
REQUESTS = "requests"
"""Among the uploads: a request's status record, by request key."""
SUBMISSIONS = "submissions"
"""Among the uploads: a request's input, options and label, by request key."""
WITHDRAWALS = "withdrawals"
"""Among the uploads: an empty record, by request key and a claim that was withdrawn elsewhere."""
EXECUTABLES = "executables"
"""The Products of a compile ahead of time, by executable key."""
AUTOTUNED = "autotuned"
"""The Products of a compile on a GPU, by executable key. They take the place of the others."""
GPU_FAILURES = "gpu-failures"
"""When a GPU last failed at a compile, by executable key and the GPU worker's fingerprint."""
TUNINGS = "tunings"
"""A table for each GPU worker's fingerprint, of archives of XLA's autotuning results."""
HINTS = "hints"
"""Among the uploads: a request key, by hint."""
VERDICTS = "verdicts"
"""Among the uploads: a Verdict, by its key or its hint, and the build key."""
TIMINGS = "timings"
"""Among the uploads: a table for each request key, of the Verdicts on it by their keys."""
LATEST_KEYS = "latest-keys"
"""Among the uploads: the parts of the latest request's key, by its input and by its label."""
HISTORY = "history"
"""Among the uploads: a CompilationSummary with an id, a label and a start, by time."""
LOWERINGS = "lowerings"
"""A cluster's StableHLO, by cluster key and build key."""


@dataclass(frozen=True)
class Products:
    """What one XLA compile made."""

    fingerprint: str
    autotuned: bool
    digests: dict[str, str]
    """By kind. Empty for a kind that was asked for and that XLA does not give."""
    seconds: float = 0.0
    proof: str = ""
    """Its outcome. A refuted one has no digests."""
    proof_detail: str = ""

    @property
    def is_refuted(self) -> bool:
        return self.proof == REFUTED

    @property
    def kind(self) -> str:
        return "entry" if "entry" in self.digests else "executable"

    @classmethod
    def parse(cls, record: bytes) -> Self:
        return cls(**json.loads(record))

    def serialize(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    def artifacts(
        self, cluster: str, target: str, extras: Sequence[str]
    ) -> list[kiln_pb2.Artifact]:
        proof = report_pb2.Proof(target=target, outcome=self.proof, detail=self.proof_detail)
        return [
            kiln_pb2.Artifact(
                cluster=cluster,
                kind=kind,
                target=target,
                digest=self.digests[kind],
                fingerprint=self.fingerprint,
                autotuned=self.autotuned,
                proof=proof if self.proof and kind == self.kind else None,
            )
            for kind in (self.kind, *extras)
            if self.digests.get(kind)
        ]


def find_products(store: Store, table: str, key: str, extras: Sequence[str]) -> bytes | None:
    value = store.get_record(table, key)
    if value is None:
        return None
    products = Products.parse(value)
    digests = map(products.digests.get, (products.kind, *extras))
    whole = all(each is not None and (not each or store.has_blob(each)) for each in digests)
    return value if whole or products.is_refuted else None


def find_executable(store: Store, key: str, target: str, extras: Sequence[str]) -> bytes | None:
    """The best Products that there are."""
    tuned = None if target == CPU else find_products(store, AUTOTUNED, key, extras)
    return tuned or find_products(store, EXECUTABLES, key, extras)


def find_rewrite(store: Store, key: str) -> kiln_pb2.Compilation | None:
    value = store.get_record(REWRITES, key)
    if value is None:
        return None
    compilation = kiln_pb2.Compilation.FromString(value)
    return compilation if all(store.map(store.has_blob, blobs_of(compilation))) else None


def blobs_of(compilation: kiln_pb2.Compilation) -> set[str]:
    digests = {compilation.graph_digest, compilation.drawing_digest}
    digests.update(each.digest for each in compilation.artifacts)
    for run in compilation.passes:
        digests |= {run.after_digest, run.drawing_digest}
    return digests - {""}


class StoredLowerings:
    """A LoweringCache."""

    def __init__(self, store: Store, build: str) -> None:
        self._store = store
        self._build = build

    def get(self, key: str) -> bytes | None:
        return self._store.get_record(LOWERINGS, key_of(cluster=key, build=self._build))

    def put(self, key: str, value: bytes) -> None:
        self._store.put_record(LOWERINGS, key_of(cluster=key, build=self._build), value)
