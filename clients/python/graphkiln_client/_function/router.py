"""Decides how each call of a function runs, and counts the calls."""

import contextlib
import functools
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from graphkiln_client import _background, _compat
from graphkiln_client._compat import Caller, Trace
from graphkiln_client._errors import KilnWarning
from graphkiln_client._function import hints, rehearsal, request
from graphkiln_client._function.chooser import Ledger
from graphkiln_client._function.history import History
from graphkiln_client._function.programs import Program
from graphkiln_client._function.request import Signature
from graphkiln_client._function.selector import Selector
from graphkiln_client._function.service import Service
from graphkiln_client._function.settings import is_disabled
from graphkiln_client._function.subjects import Call, Enclosing, Subject
from graphkiln_client._function.traced import Traced
from graphkiln_client._routes.roster import Roster
from graphkiln_client._routes.tallies import Standing, Tally
from graphkiln_client._runtime import devices, entries
from graphkiln_client._runtime.counters import RunCounts
from graphkiln_client._shared.choices import COMPILED, PLAIN

_Known = dict[Hashable, Selector]
_PAST_THE_BOUND = Standing(reason="its shape is past max_shapes", is_settled=True)
_ENCLOSED = Standing(reason="the function that encloses it has not been called")


class Router:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.tally = Tally(service.name)
        self.cluster_runs = RunCounts()
        self.history = History()
        self.latest: tuple[Call, Standing] | None = None
        self.counts_enclosing_calls = False
        # With `install`, a plain graph is a framework's own, such as one of tf.data or for saving.
        self.stays_out_of_graphs = service.settings.is_installed
        self._has_refused = False
        self._hint = ""
        self._rosters: dict[str, Roster] = defaultdict(lambda: Roster(service.settings.max_shapes))
        self._adding = threading.RLock()
        weakref.finalize(self, self.tally.close)

    def anticipate(self, python_function: Callable[..., Any], arguments: Any) -> None:
        """Starts loading what this function used last time, while TensorFlow traces it."""
        # It is only a head start: whatever fails here fails again in the call, which says so.
        with contextlib.suppress(Exception):
            device, service = devices.choose(devices.scope()), self.service
            if _compat.may_compile_here() and service.wants_entries(device) and not is_disabled():
                job = device.environment()
                self._hint = hints.hint_for(python_function, arguments, service.settings, job)
                name = devices.local_name(device, filter(None, [_compat.current_device()]))
                load = functools.partial(entries.load, service.client, job=job, device=name)
                _background.start(functools.partial(_load_ahead, service, self._hint, load))

    def caller(self, trace: Trace, role: str, original: Trace) -> Caller:
        traced = Traced(trace, role, original, self.service.settings)
        choose = functools.partial(self._choose, traced, {})

        def calls_in(args: Sequence[Any]) -> dict[Hashable, Callable[[], Call]]:
            signature = traced.inputs.signature(args)
            return {(traced.serial, signature): lambda: self._call_of(traced, signature, args)}

        return self._caller(traced, choose, calls_in, is_counted=role != "backward")

    def _caller(
        self,
        traced: Traced,
        choose: Callable[[Sequence[Any], bool], Program],
        calls_in: Callable[[Sequence[Any]], dict[Hashable, Callable[[], Call]]],
        is_counted: bool,
    ) -> Caller:
        def call(args: Sequence[Any]) -> Any:
            eagerly = _compat.executing_eagerly()
            if eagerly and (ahead := rehearsal.current.get()):
                ahead.compile(calls_in(args), traced.conduct.is_timed)
                return ahead.results_of(traced.trace)
            try:
                program = choose(args, eagerly)
            except Exception:
                program = (
                    traced.fallback() if eagerly else Program("traced", traced.trace.call_flat)
                )
                with self.service.fallback.guard():
                    raise
            if is_counted:
                self.tally.count(program.way if eagerly else "traced")
            if eagerly and not program.build:
                traced.has_run_plain = True
            return program.run(*args)

        return call

    def _choose(self, traced: Traced, known: _Known, args: Sequence[Any], eagerly: bool) -> Program:
        if not eagerly and (self.stays_out_of_graphs or not _compat.may_compile_here()):
            return Program("traced", traced.trace.call_flat)
        signature, conduct = traced.inputs.signature(args), traced.conduct
        if not eagerly and (conduct.is_timed or not conduct.waits):
            return self._leave_to_the_enclosing(traced, signature, args)
        # Sequences are shared only among calls from Python.
        scope = traced.scope() if eagerly and conduct.draws else None
        key = traced.serial, signature, scope
        plain = traced.uncompiled if scope is None else traced.plain(scope)
        if (selector := known.get(key)) is None and is_disabled():
            return Program("disabled", traced.trace.call_flat)
        if not self._rosters[traced.role].admits(key, not conduct.may_change):
            known.pop(key, None)
            self._note_refusal(traced, signature)
            return plain
        if selector is None:
            make = functools.partial(self._call_of, traced, signature, args)
            selector = self._add(traced, known, key, plain, make)
        if traced.role != "backward" and isinstance(selector.subject, Call):
            self.latest = selector.subject, selector.standing
        program = selector.choose()
        if eagerly and program.sizes and not conduct.has_fixed_state:
            return program if self._admits_sizes(program, traced, key, args) else plain
        return program

    def _add(
        self,
        traced: Traced,
        known: _Known,
        key: Hashable,
        plain: Program,
        make: Callable[[], Subject],
    ) -> Selector:
        with self._adding:
            if key in known:
                return known[key]
            service = self.service
            selector = Selector(service, make(), traced, plain, self.tally.add_standing())
            try:
                service.client.reporter.follow(self.tally)
                selector.begin()
            except Exception as error:
                if not service.settings.fallback or isinstance(error, KilnWarning):
                    # It raises, so the shape may be tried again.
                    self._rosters[traced.role].release(key)
                    self.tally.standings.remove(selector.standing)
                    raise
                selector.fail(error)
            known[key] = selector
            return selector

    def _call_of(self, traced: Traced, signature: Signature, args: Sequence[Any]) -> Call:
        hint, self._hint = self._hint, ""
        # A gradient's shapes follow from those of its forward half, which are noted.
        history = History() if traced.role == "backward" else self.history
        history.note_call(traced.traits(signature))
        names = traced.arguments.by_feed(traced.trace)
        ledger = Ledger(self.cluster_runs, history, names, traced.conduct.waits)
        placed = traced.inputs.with_variables(signature, args)
        return Call(self.service, traced.trace, placed, ledger, hint)

    def _leave_to_the_enclosing(
        self, traced: Traced, signature: Signature, args: Sequence[Any]
    ) -> Program:
        """A graph cannot change once it is traced, so its function changes over as a whole."""
        if is_disabled():
            return Program("disabled", traced.trace.call_flat)
        call = traced.enclosed_calls.get(signature) or self._call_of(traced, signature, args)
        traced.enclosed_calls[signature] = call
        if traced.role != "backward":
            self.latest = call, _ENCLOSED
        _compat.note_in_enclosing_graphs({call.number: (self, call)}, _adopt)

        def run(*args: Any) -> Any:
            with _compat.attr_scope({request.CALL: tf.compat.v1.AttrValue(i=call.number)}):
                return traced.uncompiled.run(*args)

        return Program("traced", run)

    def _enclosing_caller(self, trace: Trace, notes: dict[int, tuple["Router", Call]]) -> Caller:
        traced = Traced(trace, "enclosing", trace, self.service.settings)
        known: _Known = {}
        subject = Enclosing(trace, {number: call for number, (_, call) in notes.items()})

        def choose(args: Sequence[Any], eagerly: bool) -> Program:
            if not eagerly:
                if _compat.may_compile_here():
                    _compat.note_in_enclosing_graphs(notes, _adopt)
                return Program("traced", trace.call_flat)
            key = traced.serial, (scope := traced.scope())
            if not self._rosters[traced.role].admits(key, is_final=not traced.conduct.may_change):
                return traced.plain(scope)
            if (selector := known.get(key)) is None:
                selector = self._add(traced, known, key, traced.plain(scope), lambda: subject)
                for router, call in reversed(notes.values()):
                    router.latest = call, selector.standing
            return selector.choose()

        calls: dict[Hashable, Callable[[], Call]] = {
            number: functools.partial(_itself, call) for number, (_, call) in notes.items()
        }
        return self._caller(traced, choose, lambda _: calls, self.counts_enclosing_calls)

    def _admits_sizes(
        self, program: Program, traced: Traced, key: Hashable, args: Sequence[Any]
    ) -> bool:
        """XlaLaunch compiles again for each value of a fed size, so those count as shapes."""
        values = tuple(args[position].numpy().tobytes() for position in program.sizes)
        with self._adding:
            is_first = values == next(iter(program.seen), values)
            compiled = is_first or self._rosters[traced.role].admits((key, values))
            if values not in program.seen and (compiled or self._is_first_refusal(traced)):
                traits = traced.arguments.of_values({each: args[each] for each in program.sizes})
                if traced.role != "backward":
                    self.history.note(traits, list(program.seen.values()), compiled)
                if compiled:
                    program.seen[values] = traits
        return compiled

    def _note_refusal(self, traced: Traced, signature: Signature) -> None:
        if self._is_first_refusal(traced):
            self.history.note_call(traced.traits(signature), compiled=False)
        if traced.role != "backward":
            ledger = Ledger(self.cluster_runs, self.history, {}, False)
            self.latest = Call(self.service, traced.trace, signature, ledger), _PAST_THE_BOUND

    def _is_first_refusal(self, traced: Traced) -> bool:
        """Every step past max_shapes comes this way, and only one may spend time on the history."""
        if self._has_refused or traced.role == "backward":
            return False
        self._has_refused = True
        return True


def _itself(call: Call) -> Call:
    return call


def _adopt(concrete: Any, notes: dict[int, tuple[Router, Call]]) -> None:
    """The first kiln function that a plain one calls chooses the route for all of them."""
    router, _ = next(iter(notes.values()))
    with router.service.fallback.guard():
        trace = _compat.trace_of(concrete)
        _compat.route_calls(concrete, router._enclosing_caller(trace, notes))


def _load_ahead(service: Service, hint: str, load: Callable[[str], object]) -> None:
    with contextlib.suppress(Exception):
        verdict = service.client.verdict(hint) if service.settings.policy == "fast" else None
        route = verdict.route if verdict else COMPILED
        for artifact in (
            () if route == PLAIN else service.client.recall(hints.for_route(hint, route))
        ):
            load(artifact.digest)
