"""Takes one program from plain TensorFlow, through the service and the clock, to its best route."""

import dataclasses
import functools
import threading
import time
from typing import Any, NamedTuple

from graphkiln_client._background import Errand, JobIsEnding
from graphkiln_client._errors import ServiceUnavailable
from graphkiln_client._function.programs import Program
from graphkiln_client._function.service import Service
from graphkiln_client._function.subjects import Question, Subject
from graphkiln_client._function.traced import Traced
from graphkiln_client._routes.race import Outcome, Race
from graphkiln_client._routes.tallies import Standing
from graphkiln_client._runtime import devices
from graphkiln_client._shared.choices import COMPILED, HOST_CONVOLUTIONS, PLAIN
from graphkiln_client.v1 import kiln_pb2

_CLEAR_GAIN = 0.9
"""Of plain's time. A compiled program that takes less is not worth another compile."""


class _Fetched(NamedTuple):
    route: str
    program: Program | None
    """None for the plain route, and where nothing is worth compiling."""
    verdict: kiln_pb2.Verdict
    """It has no route until one has been measured."""


class Selector:
    def __init__(
        self, service: Service, subject: Subject, traced: Traced, plain: Program, standing: Standing
    ) -> None:
        self.subject = subject
        self.standing = standing
        self._service = service
        self._traced = traced
        self._programs = {PLAIN: plain}
        self._verdict = kiln_pb2.Verdict()
        self._compilation_ids: set[str] = set()
        self._errand: Errand[_Fetched] | None = None
        self._race: Race | None = None
        self._settled: Program | None = None
        self._lock = threading.RLock()

    def begin(self) -> None:
        """It raises only if the function may not fall back."""
        service, conduct = self._service, self._traced.conduct
        if conduct.waits:
            try:
                self._take(service.ask(self._fetch))
                return
            except ServiceUnavailable:
                if not service.settings.fallback:
                    raise
        self._errand = service.pursue(self._fetch)
        # Once TensorFlow has prepared the plain function, running it is sooner than any loading.
        if not conduct.waits and not (self._traced.has_run_plain and conduct.may_change):
            self._errand.wait_if_near()
        if not conduct.may_change and (conduct.waits or not self._errand.outcome.done()):
            self._errand, self._settled = None, self._meanwhile("uncompiled")
            self.standing.is_settled = True
            self.standing.reason = f"no executable was ready for its first call, and {conduct.why}"

    def choose(self) -> Program:
        """For one call."""
        self.standing.calls += 1
        if self._settled is not None:
            return self._settled
        with self._lock:
            self._service.fallback.flush()
            if self._errand is not None and self._errand.outcome.done():
                self._collect(self._errand)
            if self._settled is not None:
                return self._settled
            if self._errand is not None and not self._verdict.route:
                return self._meanwhile("pending")
            route = self._race.turn if self._race else self.standing.route
            program = self._programs[route]
            if program.is_specializing and self._traced.conduct.may_change:
                return self._meanwhile("pending")
            if self._race is None:
                return program
            return dataclasses.replace(program, run=functools.partial(self._timed, route, program))

    def _meanwhile(self, way: str) -> Program:
        if outage := self._service.announce_outage():
            self.standing.failure = str(outage)
            return self._traced.fallback(self._programs[PLAIN])
        self.standing.failure = ""
        return dataclasses.replace(self._programs[PLAIN], way=way)

    def _fetch(self) -> _Fetched:
        question, verdict = self.subject.pose(), kiln_pb2.Verdict()
        if self._traced.conduct.is_timed:
            verdict = self._service.client.verdict(question.key) or verdict
            verdict.key, verdict.hint = question.key, self.subject.hint
            verdict.machine = question.machine
        route = verdict.route or COMPILED
        return _Fetched(route, None if route == PLAIN else self._load(question, route), verdict)

    def _fetch_challenger(self) -> _Fetched:
        program = self._load(self.subject.pose(), HOST_CONVOLUTIONS)
        return _Fetched(HOST_CONVOLUTIONS, program, self._verdict)

    def _load(self, question: Question, route: str) -> Program | None:
        rewritten = question.rewrite(route)
        if rewritten is None:
            return None
        self._compilation_ids.update(rewritten.compilation_ids)
        self.standing.add_compile(rewritten.compile_seconds, rewritten.was_cached)
        return rewritten.program(self.subject.trace, self._programs[PLAIN].sequences)

    def _collect(self, errand: Errand[_Fetched]) -> None:
        self._errand = None
        if (error := errand.outcome.exception()) is None:
            self._take(errand.outcome.result())
        elif self._verdict.route or isinstance(error, JobIsEnding):
            self._settle()  # The route that it has is still the best one known.
        else:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        """For a failure that asking again would not mend."""
        self._settled = self._traced.fallback(self._programs[PLAIN])
        self.standing.failure, self.standing.is_settled = str(error) or repr(error), True
        with self._service.fallback.guard():
            raise error

    def _take(self, fetched: _Fetched) -> None:
        route, program, verdict = fetched
        standing, conduct = self.standing, self._traced.conduct
        holder, self._verdict, standing.failure = self._verdict.route, verdict, ""
        if program is not None:
            self._programs[route] = program
            verdict.build = program.build
        if holder and program is None:
            self._conclude(holder, {route: verdict.step_seconds[PLAIN]})
        elif program is None and route != PLAIN:
            standing.reason = "nothing in it is worth compiling"
            self._settle()
        elif not holder and verdict.route:
            self._follow_verdict("an earlier job measured it to be the fastest")
        elif conduct.is_timed:
            self._race = Race(route, holder or PLAIN)
            standing.route, standing.reason = holder or route, "its routes are still being timed"
        else:
            standing.route, standing.reason = route, conduct.why
            self._settle()

    def _timed(self, route: str, program: Program, *args: Any) -> Any:
        race, known = self._race, program.specializations
        devices.synchronize()
        started = time.perf_counter()
        results = program.run(*args)
        devices.synchronize()
        seconds = time.perf_counter() - started
        with self._lock, self._service.fallback.guard():
            if race is not None and race is self._race and known == program.specializations:
                race.record(route, seconds)
                if race.outcome is not None:
                    self._finish(race, race.outcome)
        return results

    def _finish(self, race: Race, outcome: Outcome) -> None:
        # The machine may be busier than in an earlier race, so only the ratio is taken from this.
        held = self._verdict.step_seconds.get(race.holder, outcome.holder_seconds)
        self._race = None
        self._conclude(outcome.winner, {race.holder: held, race.challenger: held * outcome.ratio})

    def _conclude(self, winner: str, step_seconds: dict[str, float]) -> None:
        self._verdict.route = winner
        self._verdict.step_seconds.update(step_seconds)
        self._verdict.compilation_ids[:] = sorted(self._compilation_ids)
        self._service.client.publish(kiln_pb2.Verdict.FromString(self._verdict.SerializeToString()))
        self._follow_verdict("this job measured it to be the fastest")

    def _follow_verdict(self, reason: str) -> None:
        seconds, route = dict(self._verdict.step_seconds), self._verdict.route
        self.standing.decide(route, reason, seconds)
        self._programs = {each: self._programs[each] for each in (PLAIN, route)}
        has_gained = seconds[route] < _CLEAR_GAIN * seconds.get(PLAIN, 0)
        if not has_gained and HOST_CONVOLUTIONS not in seconds and self.subject.convolves():
            self._errand = self._service.pursue(self._fetch_challenger)
        else:
            self._settle()

    def _settle(self) -> None:
        program = self._programs[self.standing.route]
        self.standing.is_settled = True
        self._service.fallback.flush()
        self._settled = None if program.choosers else program
