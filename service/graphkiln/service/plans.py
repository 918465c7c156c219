"""One checked compile request, and the plan by which its result is found in the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from graphkiln.ir import limits
from graphkiln.options import Options
from graphkiln.service.routes import Route
from graphkiln.store.digests import digest_of, key_of
from graphkiln.tasks import keys
from graphkiln.tasks.rewrite import RewriteGraph
from graphkiln_client._shared.processor import from_lines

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
    max_input_bytes: int = field(default=limits.MAX_BYTES, kw_only=True)

    @property
    def without_stacks(self) -> "Submission":
        return replace(self, debug_info=b"")

    @property
    def rewriting(self) -> RewriteGraph:
        traces = digest_of(self.debug_info) if self.debug_info else ""
        return RewriteGraph(
            self.input_digest, self.options, traces, max_input_bytes=self.max_input_bytes
        )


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
    parts: Mapping[str, str] = field(default_factory=dict)
    """Of its Key."""

    @property
    def key(self) -> str:
        return plan_key(vars(self))


def plan_key(fields: Mapping[str, Any]) -> str:
    return key_of(**fields, targets=list(fields["fingerprints"]))


def plan_of(submission: Submission) -> Plan:
    options, rewriting = submission.options, submission.rewriting
    fingerprints = {route.target: route.machine.fingerprint for route in submission.routes}
    parts = {**rewriting.key_parts(), **vars(options), **keys.build_parts()}
    for target, fingerprint in fingerprints.items():
        parts |= {f"{target} {name}": value for name, value in from_lines(fingerprint).items()}
    return Plan(
        rewriting.key,
        options.executables,
        options.artifacts,
        fingerprints,
        keys.build_key(),
        {each.name: version for each, version in keys.toolchain().ListFields()},
        keys.Key.of(parts).parts,
    )
