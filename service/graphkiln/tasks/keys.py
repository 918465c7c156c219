"""Keys, and the parts that all of them share: the service's code, its libraries and its flags."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Self

import graphkiln
import graphkiln_client
from graphkiln.machine.installations import DISTRIBUTIONS
from graphkiln.store.digests import digest_of, key_of
from graphkiln_client._shared import xla_flags
from graphkiln_client.v1 import kiln_pb2

_WITHOUT_EFFECT = (
    *("graphkiln/api/", "graphkiln/cli/", "graphkiln/verify/"),
    *(
        "graphkiln_client/_explain/",
        "graphkiln_client/_function/",
        "graphkiln_client/_routes/",
        "graphkiln_client/_transport/",
    ),
)
"""No worker runs these, so an edit to one, or to the web page, recompiles nothing."""


@dataclass(frozen=True)
class Key:
    """All that a result depends on."""

    parts: Mapping[str, str]
    """A digest of each, by name."""

    @classmethod
    def of(cls, parts: Mapping[str, object]) -> Self:
        return cls({name: key_of(value=value) for name, value in parts.items()})

    @property
    def digest(self) -> str:
        return key_of(**self.parts)

    def changes_from(self, earlier: Self) -> list[str]:
        names = dict.fromkeys([*self.parts, *earlier.parts])
        return [name for name in names if self.parts.get(name) != earlier.parts.get(name)]


def executable_key(cluster_key: str, made_for: str, variant: object, build: str) -> str:
    """`made_for` is a fingerprint, and `variant` tells apart the ways to build for it."""
    return key_of(cluster=cluster_key, fingerprint=made_for, layout=variant, build=build)


def rewrite_key(first: str, refuted: Mapping[str, str]) -> str:
    """Of the rewrite that leaves the refuted clusters on the host."""
    return key_of(first=first, refuted=refuted) if refuted else first


@functools.cache
def toolchain() -> kiln_pb2.Toolchain:
    """Read from package metadata, since the front process imports none of them."""
    return kiln_pb2.Toolchain(
        graphkiln=_version("graphkiln"),
        tensorflow=_version(*DISTRIBUTIONS),
        jaxlib=_version("jaxlib"),
        build=build_key(),
    )


@functools.cache
def build_parts() -> Mapping[str, str]:
    return {
        "graphkiln": _code(),
        "jaxlib": _version("jaxlib"),
        "tensorflow": _version(*DISTRIBUTIONS),
        "TF_XLA_FLAGS": xla_flags.lowering_flags(),
    }


@functools.cache
def build_key() -> str:
    """Keys hold the front end's, so a worker that has another must not rewrite for it."""
    return Key.of(build_parts()).digest


@functools.cache
def compiler_build_key() -> str:
    """For a worker that only compiles, and may have no TensorFlow."""
    return Key.of({name: build_parts()[name] for name in ("graphkiln", "jaxlib")}).digest


def _code() -> str:
    """Of both packages' files, because a pass can change while the version stays."""
    files = {
        path.relative_to(package.parent).as_posix(): path
        for package in (Path(each.__path__[0]) for each in (graphkiln, graphkiln_client))
        for path in package.rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    counted = (name for name in files if not name.startswith(_WITHOUT_EFFECT))
    return key_of(files={name: digest_of(files[name].read_bytes()) for name in counted})


def _version(*distributions: str) -> str:
    for name in distributions:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return ""
