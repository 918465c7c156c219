"""What the keys of several tasks share: the build, and the name of an executable."""

import functools
from importlib import metadata
from pathlib import Path

import graphkiln
import graphkiln_client
from graphkiln.machine.installations import DISTRIBUTIONS
from graphkiln.store.digests import digest_of, key_of
from graphkiln_client.v1 import kiln_pb2


def executable_key(cluster_key: str, made_for: str, variant: object, build: str) -> str:
    """`made_for` is a fingerprint, and `variant` tells apart the ways to build for it."""
    return key_of(cluster=cluster_key, fingerprint=made_for, layout=variant, build=build)


@functools.cache
def toolchain() -> kiln_pb2.Toolchain:
    """Read from package metadata, since the front process imports none of them."""
    return kiln_pb2.Toolchain(
        graphkiln=_version("graphkiln"),
        tensorflow=_version(*DISTRIBUTIONS),
        jaxlib=_version("jaxlib"),
    )


@functools.cache
def build_key() -> str:
    """Keys hold the front end's, so a worker that has another must not rewrite for it."""
    return key_of(compiler=compiler_build_key(), tensorflow=toolchain().tensorflow)


@functools.cache
def compiler_build_key() -> str:
    """Covers both packages' files, because a pass can change while the version stays."""
    files = {
        path.relative_to(package.parent).as_posix(): digest_of(path.read_bytes())
        for package in (Path(each.__path__[0]) for each in (graphkiln, graphkiln_client))
        for path in package.rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    return key_of(files=files, jaxlib=toolchain().jaxlib)


def _version(*distributions: str) -> str:
    for name in distributions:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return ""
