"""Where a compiled SavedModel keeps its executables, as files of TensorFlow's persistent cache."""

from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from graphkiln_client.v1.kiln_pb2 import CacheFile

FOLDER = Path("assets.extra/graphkiln")
INDEX = FOLDER / "index.json"
"""A list of Listed."""


class Listed(TypedDict):
    file: str
    """Under FOLDER."""
    digest: str
    warm_up: str
    """Under FOLDER, an Entry whose function may be called on blank inputs; empty if none may."""
    fingerprint: str
    tensorflow_revision: str


def file_name(cached: "CacheFile") -> str:
    """The one under which TensorFlow looks for it."""
    key = cached.key
    parts = [key.prefix, key.signature_fingerprint, key.cluster_fingerprint, key.device_type]
    return (
        "__".join(str(each) for each in (*parts, key.compiled_using_pjrt * "pjrt") if each) + ".pb"
    )
