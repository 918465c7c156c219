"""How a proof can end."""

from typing import NamedTuple

PROVEN, RECOMPILED, REFUTED, UNTESTED = OUTCOMES = ("proven", "recompiled", "refuted", "untested")


class Verdict(NamedTuple):
    outcome: str
    detail: str = ""
    """A clause: what was wrong, or why it is untested."""
