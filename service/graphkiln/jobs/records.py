"""The store's tables of results. A record counts only while every blob that it names is whole."""

from collections.abc import Iterable

from graphkiln.store.digests import key_of
from graphkiln.store.store import Store
from graphkiln_client.v1 import kiln_pb2

REWRITES = "rewrites"
"""A Compilation without executables, by rewrite key."""
RESULTS = "results"
"""A finished Compilation, by request key."""
SPECIALIZATIONS = "specializations"
"""A SpecializeResponse without executables, by specialization key."""
EXECUTABLES = "executables"
"""An executable's digest, by executable key."""
HINTS = "hints"
"""A RecallResponse, by hint."""
GRAPH_TEXTS = "graph-texts"
"""The digest of a graph's text form, by the graph's digest."""
LOWERINGS = "lowerings"
"""What the pipeline keeps of a lowered cluster, by cluster key and build key."""


def find_compilation(store: Store, table: str, key: str) -> kiln_pb2.Compilation | None:
    value = store.get_record(table, key)
    if value is None:
        return None
    compilation = kiln_pb2.Compilation.FromString(value)
    whole = store.has_blob(compilation.graph_digest) and _has_all(store, compilation.artifacts)
    return compilation if whole else None


def find_specialization(store: Store, key: str) -> bytes | None:
    value = store.get_record(SPECIALIZATIONS, key)
    if value is None:
        return None
    specialization = kiln_pb2.SpecializeResponse.FromString(value)
    return value if _has_all(store, specialization.artifacts) else None


def find_digest(store: Store, table: str, key: str) -> bytes | None:
    value = store.get_record(table, key)
    return value if value and store.has_blob(value.decode()) else None


def put_content(store: Store, table: str, key: str, content: bytes) -> bytes:
    """Stores a blob, and its digest as the record for `find_digest`."""
    digest = store.put_blob(content).encode()
    store.put_record(table, key, digest)
    return digest


class StoredLowerings:
    """The pipeline's LoweringCache."""

    def __init__(self, store: Store, build: str) -> None:
        self._store = store
        self._build = build

    def get(self, key: str) -> bytes | None:
        return self._store.get_record(LOWERINGS, key_of(cluster=key, build=self._build))

    def put(self, key: str, value: bytes) -> None:
        self._store.put_record(LOWERINGS, key_of(cluster=key, build=self._build), value)


def _has_all(store: Store, artifacts: Iterable[kiln_pb2.Artifact]) -> bool:
    return all(map(store.has_blob, {artifact.digest for artifact in artifacts}))
