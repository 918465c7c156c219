"""Decides how each call of a function runs, and counts the calls."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from graphkiln_client._errors import KilnError
from graphkiln_client._training import devices, hooks, programs
from graphkiln_client._training.arguments import Arguments, Traits, plain
from graphkiln_client._training.chooser import Ledger
from graphkiln_client._training.hints import hint_for
from graphkiln_client._training.history import History
from graphkiln_client._training.hooks import Caller, Trace
from graphkiln_client._training.programs import Program
from graphkiln_client._training.request import Inputs, Signature
from graphkiln_client._training.service import Service
from graphkiln_client._training.settings import is_disabled


class _Route:
    """One trace, and the programs that it has been compiled to."""

    def __init__(self, trace: Trace, role: str, original: Trace) -> None:
        self.trace = trace
        self.role = role
        self.known: dict[Hashable, Program] = {}
        self._original = original

    @functools.cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.trace)

    @functools.cached_property
    def arguments(self) -> Arguments:
        return Arguments(self._original)

    def traits(self, signature: Signature) -> Traits:
        taped = plain("recording" if self.role == "forward" else "none")
        return self.arguments.of_call(signature) | {"tf.GradientTape": {"context": taped}}


class Router:
    def __init__(self, service: Service, name: str) -> None:
        self.service = service
        self.calls: Counter[str] = Counter()
        self.cluster_runs: Counter[str] = Counter()
        self.latest: tuple[Trace, Signature] | None = None
        self.history = History()
        self._has_refused = False
        self._name = name
        self._hint = ""
        self._compiled: Counter[str] = Counter()
        self._compiling = threading.RLock()
        self._counting = threading.Lock()

    def anticipate(self, python_function: Callable[..., Any], arguments: Any) -> None:
        """Starts loading what this function used last time, while TensorFlow traces it."""
        if hooks.may_compile_here():
            site = self.service.site(devices.choose(devices.scope()))
            if site.executables:
                self._hint = hint_for(python_function, arguments, self.service.settings, site)
                site.executables.anticipate(self._hint)

    def caller(self, trace: Trace, role: str, original: Trace) -> Caller:
        route = _Route(trace, role, original)

        def call(args: Sequence[Any]) -> Any:
            eagerly = tf.executing_eagerly()
            if not eagerly and not hooks.may_compile_here():
                program = Program("traced", trace.call_flat)
            else:
                signature = route.inputs.signature(args)
                program = route.known.get(signature) or self._add(route, signature, args)
                if eagerly and program.sizes and not route.inputs.is_seeded:
                    program = self._within_bound(program, route, args)
                if role != "backward":
                    self.latest = trace, program.signature or signature
            if role != "backward":
                self._count(self.calls, program.way if eagerly else "traced")
            return program.run(*args)

        return call

    def _add(self, route: _Route, signature: Signature, args: Sequence[Any]) -> Program:
        if is_disabled():
            return Program("disabled", route.trace.call_flat)
        with self._compiling:
            if signature not in route.known:
                if not self._claim(route.role):
                    if self._is_first_refusal(route):
                        self.history.note_call(route.traits(signature), compiled=False)
                    return Program("uncompiled", route.trace.call_flat)
                placed = route.inputs.with_variables(signature, args)
                route.known[signature] = self._compile(route, placed)
                route.known[signature].signature = placed
                if route.role != "backward":
                    self.history.note_call(route.traits(signature))
            return route.known[signature]

    def _compile(self, route: _Route, signature: Signature) -> Program:
        hint, self._hint = self._hint, ""
        count = functools.partial(self._count, self.cluster_runs)
        # A gradient's shapes follow from those of its forward half, which are noted.
        history = History() if route.role == "backward" else self.history
        ledger = Ledger(count, history, route.arguments.by_feed(route.trace))
        try:
            return programs.load(self.service, self._name, route.trace, signature, hint, ledger)
        except KilnError as error:
            if not self.service.settings.fallback:
                self._compiled[route.role] -= 1  # this raises, so the shape may be tried again
            self.service.fall_back(self._name, error)
            return Program("fallback", route.trace.call_flat)

    def _within_bound(self, program: Program, route: _Route, args: Sequence[Any]) -> Program:
        """XlaLaunch compiles again for each value of a fed size, so those count as shapes."""
        values = tuple(args[position].numpy().tobytes() for position in program.sizes)
        with self._compiling:
            if values in program.seen:
                return program
            compiled = not program.seen or self._claim(route.role)
            if compiled or self._is_first_refusal(route):
                traits = route.arguments.of_values({each: args[each] for each in program.sizes})
                if route.role != "backward":
                    self.history.note(traits, list(program.seen.values()), compiled)
            if compiled:
                program.seen[values] = traits
                return program
        return Program("uncompiled", route.trace.call_flat)

    def _is_first_refusal(self, route: _Route) -> bool:
        """Every step past max_shapes comes this way, and only one may spend time on the history."""
        if self._has_refused or route.role == "backward":
            return False
        self._has_refused = True
        return True

    def _claim(self, role: str) -> bool:
        if self._compiled[role] >= self.service.settings.max_shapes:
            return False
        self._compiled[role] += 1
        return True

    def _count(self, counter: Counter[str], way: str) -> None:
        with self._counting:
            counter[way] += 1
