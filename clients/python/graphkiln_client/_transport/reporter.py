"""Tells the service how a job's calls have run, from a thread of its own."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Protocol

from graphkiln_client import _background
from graphkiln_client._errors import KilnError, ServiceUnavailable
from graphkiln_client._transport.outages import Health
from graphkiln_client.v1 import kiln_pb2

_FIRST_PAUSE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 30.0


class Totals(NamedTuple):
    calls: Counter[str]
    plain_seconds: float = 0.0
    chosen_seconds: float = 0.0


class Source(Protocol):
    is_closed: bool

    def totals(self) -> Totals: ...


class Reporter:
    def __init__(
        self, send: Callable[[kiln_pb2.ReportStepsRequest], object], health: Health
    ) -> None:
        self._send = send
        self._health = health
        self._reported: dict[Source, Totals] = {}
        self._verdicts: list[kiln_pb2.Verdict] = []
        self._is_running = False
        self._changing = threading.Lock()
        self._sending = threading.Lock()

    def follow(self, source: Source) -> None:
        with self._changing:
            self._reported.setdefault(source, Totals(Counter()))
            self._is_running = self._is_running or _background.start(self._repeat)

    def send(self, *verdicts: kiln_pb2.Verdict) -> None:
        """What the service is not there to take goes with a later report."""
        with self._sending:
            self._verdicts += verdicts
            with self._changing:
                before = dict(self._reported)
            closed = [each for each in before if each.is_closed]
            now = {each: each.totals() for each in before}
            report = kiln_pb2.ReportStepsRequest(verdicts=self._verdicts)
            for source, totals in now.items():
                for way, count in (totals.calls - before[source].calls).items():
                    report.calls[way] += count
                report.plain_seconds += max(0, totals.plain_seconds - before[source].plain_seconds)
                report.chosen_seconds += max(
                    0, totals.chosen_seconds - before[source].chosen_seconds
                )
            is_delivered = not report.ByteSize() or self._deliver(report)
            with self._changing:
                if is_delivered:
                    self._verdicts.clear()
                    self._reported |= now
                for each in closed:
                    del self._reported[each]

    def _deliver(self, report: kiln_pb2.ReportStepsRequest) -> bool:
        if self._health.outage:
            return False
        try:
            self._send(report)
        except ServiceUnavailable:
            return False
        except KilnError:
            pass  # It would refuse them again.
        return True

    def _repeat(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while self._is_running:
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            self.send()
            with self._changing:
                if not self._reported:
                    self._is_running = False
                    return
