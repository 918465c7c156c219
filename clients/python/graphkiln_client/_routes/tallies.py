"""What each function's calls have done, for its explanation, the summary and the service."""

import threading
from collections import Counter, deque
from dataclasses import dataclass, field

from graphkiln_client._explain.account import Routing
from graphkiln_client._explain.summary import Row, Summary
from graphkiln_client._shared.choices import PLAIN
from graphkiln_client._transport.reporter import Totals

_MOST_SUMMARIZED = 1024


@dataclass(eq=False)
class Standing:
    """Of one program, that is, one trace with one set of shapes."""

    route: str = PLAIN
    reason: str = "its executable is on the way"
    failure: str = ""
    is_settled: bool = False
    step_seconds: dict[str, float] = field(default_factory=dict)
    compile_seconds_spent: float = 0.0
    compile_seconds_saved: float = 0.0
    calls: int = 0
    _calls_before_verdict: int = 0

    def add_compile(self, seconds: float, was_cached: bool) -> None:
        if was_cached:
            self.compile_seconds_saved += seconds
        else:
            self.compile_seconds_spent += seconds

    def decide(self, route: str, reason: str, step_seconds: dict[str, float]) -> None:
        if not self.step_seconds:
            self._calls_before_verdict = self.calls
        self.route, self.reason, self.step_seconds = route, reason, step_seconds

    def seconds_on(self, route: str) -> float:
        """What its calls since the verdict take there."""
        return (self.calls - self._calls_before_verdict) * self.step_seconds.get(route, 0)

    def routing(self) -> Routing:
        reason = f"it fell back ({self.failure.rstrip('.')})" if self.failure else self.reason
        return Routing(
            PLAIN if self.failure else self.route,
            reason,
            self.is_settled,
            dict(self.step_seconds),
            self.compile_seconds_spent,
            self.compile_seconds_saved,
        )


class Tally:
    """Of one function. It holds only figures, so it may outlive the function."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.calls: Counter[str] = Counter()
        self.standings: list[Standing] = []
        self.is_closed = False
        self._lock = threading.Lock()

    def count(self, way: str) -> None:
        with self._lock:
            self.calls[way] += 1

    def add_standing(self) -> Standing:
        if self not in _tallies:
            _tallies.append(self)
        self.standings.append(standing := Standing())
        return standing

    def close(self) -> None:
        self.is_closed = True

    def totals(self) -> Totals:
        with self._lock:
            calls = Counter(self.calls)
        return Totals(
            calls,
            sum(each.seconds_on(PLAIN) for each in self.standings),
            sum(each.seconds_on(each.route) for each in self.standings),
        )

    def row(self) -> Row:
        calls, plain_seconds, chosen_seconds = self.totals()
        return Row(
            self.name,
            calls,
            max(self.standings, key=lambda each: each.calls).routing(),
            plain_seconds - chosen_seconds,
            sum(each.compile_seconds_spent for each in self.standings),
            sum(each.compile_seconds_saved for each in self.standings),
        )


_tallies: deque[Tally] = deque(maxlen=_MOST_SUMMARIZED)


def summary() -> Summary:
    """One table of what graphkiln has done for each function that this process has called."""
    return Summary.of([each.row() for each in list(_tallies) if each.standings])
