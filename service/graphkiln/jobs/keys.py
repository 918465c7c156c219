"""The cache keys. Each holds everything that can change what it names."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import graphkiln
import graphkiln_client
from graphkiln.entries.installations import DISTRIBUTIONS
from graphkiln.jobs.submission import Submission
from graphkiln.options import Options
from graphkiln.store.digests import digest_of, key_of
from graphkiln_client.v1 import kiln_pb2


@dataclasses.dataclass(frozen=True)
class Plan:
    """Enough of a request to find its result among the workers' records."""

    rewrite: str
    executables: str
    artifacts: Sequence[str]
    fingerprints: dict[str, str]
    """By target."""
    build: str
    toolchain: dict[str, str]

    @property
    def key(self) -> str:
        return plan_key(vars(self))


def plan_key(fields: Mapping[str, Any]) -> str:
    return key_of(**fields, targets=list(fields["fingerprints"]))


def plan_of(submission: Submission) -> Plan:
    return Plan(
        rewrite_key(submission),
        submission.options.executables,
        submission.options.artifacts,
        {route.target: route.machine.fingerprint for route in submission.routes},
        build_key(),
        {field.name: version for field, version in toolchain().ListFields()},
    )


def rewrite_key(submission: Submission) -> str:
    """Leaves out what changes the executables alone."""
    options = dict(vars(submission.options))
    del options["executables"], options["artifacts"]
    return key_of(input=submission.input_digest, options=options, build=build_key())


def specialization_key(request: kiln_pb2.SpecializeRequest) -> str:
    """Names a lowering, so the targets are no part of it."""
    return key_of(
        function=request.function_digest,
        specs=list(request.specs),
        constants=[(value.spec, digest_of(value.content)) for value in request.constants],
        build=build_key(),
    )


def function_key(question: str, input_digest: str, options: Options, *details: object) -> str:
    return key_of(
        question=question,
        input=input_digest,
        options=dataclasses.asdict(options),
        details=details,
        build=build_key(),
    )


def stage_key(stablehlo_digest: str, stage: str, made_for: str) -> str:
    """`made_for` is a fingerprint, or empty for a stage that suits every machine."""
    return key_of(stablehlo=stablehlo_digest, stage=stage, fingerprint=made_for, build=build_key())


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
