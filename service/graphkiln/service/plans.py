"""One checked compile request, and the plan by which its result is found in the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphkiln.options import Options
from graphkiln.service.routes import Route
from graphkiln.store.digests import key_of
from graphkiln.tasks import keys
from graphkiln.tasks.rewrite import RewriteGraph

LONGEST_LABEL = 256


@dataclass(frozen=True)
class Submission:
    input_digest: str
    options: Options
    routes: tuple[Route, ...] = ()
    """One for each of the options' targets."""
    debug_info: bytes = b""
    hint: str = ""
    label: str = ""


@dataclass(frozen=True)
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
        RewriteGraph(submission.input_digest, submission.options).key,
        submission.options.executables,
        submission.options.artifacts,
        {route.target: route.machine.fingerprint for route in submission.routes},
        keys.build_key(),
        {field.name: version for field, version in keys.toolchain().ListFields()},
    )
