"""Compiles until an executable gives TensorFlow's results, each time more cautiously."""

import json
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from graphkiln.compiler.builds import Flags, cautious_flags
from graphkiln.compiler.targets import CPU
from graphkiln.entries import builders
from graphkiln.errors import KilnError, how_it_ended
from graphkiln.proofs.outcomes import PROVEN, RECOMPILED, REFUTED, UNTESTED, Verdict
from graphkiln_client.v1 import report_pb2

if TYPE_CHECKING:
    from graphkiln.proofs.plans import Plan

T = TypeVar("T")

_SHARE_OF_THE_TASKS_TIME = 0.1
"""For each side of a test."""


@dataclass(frozen=True)
class Subject:
    function: bytes
    binding: report_pb2.Binding
    fingerprint: str
    """Of the TensorFlow that runs the test."""
    target: str
    step: str
    obstacle: str = ""
    """Why this worker cannot run it, as a clause."""
    gpu_memory_fraction: float = 0.0


class Proved(NamedTuple, Generic[T]):
    made: T | None
    """None if every attempt was wrong."""
    verdict: Verdict


def compile_and_prove(
    subject: Subject, make: Callable[[Flags], T], serialized: Callable[[T], bytes]
) -> Proved[T]:
    # Only a worker needs it, and it would add a second to the start of every command.
    from graphkiln.proofs.plans import Plan

    if subject.obstacle:
        return Proved(make(()), Verdict(UNTESTED, subject.obstacle))
    plan = Plan(subject.function, subject.binding)
    if obstacle := plan.obstacle(builders.limits().memory_bytes):
        return Proved(make(()), Verdict(UNTESTED, obstacle))
    made, first = _attempt(subject, plan, make, (), serialized)
    if first.outcome != REFUTED:
        return Proved(made, first)
    if op := _op_that_may_differ(subject):
        return Proved(made, Verdict(UNTESTED, f"it follows XLA's semantics for {op}"))
    for flags in cautious_flags(subject.target):
        try:
            made, verdict = _attempt(subject, plan, make, flags, serialized)
        except KilnError as error:
            if error.code in ("UNAVAILABLE", "RESOURCE_EXHAUSTED"):
                raise
            continue
        if verdict.outcome == PROVEN:
            return Proved(made, Verdict(RECOMPILED, first.detail))
    return Proved(None, first)


def _attempt(
    subject: Subject,
    plan: "Plan",
    make: Callable[[Flags], T],
    flags: Flags,
    serialized: Callable[[T], bytes],
) -> tuple[T, Verdict]:
    """TensorFlow's kernels run while XLA compiles."""
    seconds = builders.limits().task_seconds * _SHARE_OF_THE_TASKS_TIME
    fields = plan.as_fields(subject.target != CPU, seconds)
    fields["gpu_memory_fraction"] = subject.gpu_memory_fraction
    with builders.order(subject.function, subject.binding, subject.fingerprint) as folder:
        (folder / "plan").write_text(json.dumps(fields))
        with builders.beside(subject.fingerprint, subject.step, folder) as wait:
            made = make(flags)
            (folder / "partial").write_bytes(serialized(made))
            (folder / "partial").rename(folder / "candidate")
            status = wait()
        if (folder / "verdict").exists():
            return made, Verdict(*json.loads((folder / "verdict").read_text()))
        return made, _after_a_death(status, (folder / "began").exists())


def _after_a_death(status: int | None, executable_began: bool) -> Verdict:
    if status in (None, -signal.SIGKILL):
        return Verdict(UNTESTED, "the test ran out of memory")
    if status == -signal.SIGALRM:
        return Verdict(UNTESTED, "the test took too long")
    if executable_began:
        return Verdict(REFUTED, f"it {how_it_ended(status or 0)}")
    return Verdict(UNTESTED, f"TensorFlow {how_it_ended(status or 0)} on the generated inputs")


def _op_that_may_differ(subject: Subject) -> str:
    """Under `semantics=xla` a cluster may hold one. It is asked late, since it takes a while."""
    try:
        from graphkiln.lowering import unfaithful_op
    except ImportError:  # This worker has only other Pythons' TensorFlow.
        return ""
    return unfaithful_op(subject.function, subject.binding, subject.target)
