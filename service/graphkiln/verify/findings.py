"""The result of a verification."""

from dataclasses import dataclass
from enum import Enum


class Verdict(Enum):
    """From the best to the worst."""

    SAME = "same"
    ROUNDING = "rounding"
    SHAPE_ONLY = "shape only"
    SAME_ERROR = "same error"
    NOT_COMPARED = "not compared"
    MISMATCH = "MISMATCH"


UNCOMPARED = (Verdict.SAME_ERROR, Verdict.NOT_COMPARED)


@dataclass(frozen=True)
class Finding:
    """How one tensor, node or variable compared."""

    name: str
    verdict: Verdict
    detail: str = ""


@dataclass(frozen=True)
class Verification:
    findings: list[Finding]
    notes: list[str]
    is_complete: bool
    """Something was compared, and so was all that was asked for by name or by a signature."""

    @property
    def mismatches(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict is Verdict.MISMATCH]
