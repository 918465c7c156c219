"""Decides how each call of a function runs, and counts the calls."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._compat import Caller, Trace
from graphkiln_client._function import programs
from graphkiln_client._function.arguments import Arguments, Traits, plain
from graphkiln_client._function.chooser import Ledger
from graphkiln_client._function.hints import hint_for
from graphkiln_client._function.history import History
from graphkiln_client._function.programs import Program
from graphkiln_client._function.request import JIT_ATTRS, Inputs, Signature
from graphkiln_client._function.service import Service
from graphkiln_client._function.settings import is_disabled
from graphkiln_client._runtime import devices, entries
from graphkiln_client._runtime.counters import RunCounts


class _Route:
    """One trace, and the programs that it has been compiled to."""

    def __init__(self, trace: Trace, role: str, original: Trace) -> None:
        self.trace = trace
        self.role = role
        self.known: dict[Hashable, Program] = {}
        self._original = original
        self._is_refused = False

    @functools.cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.trace)

    @functools.cached_property
    def arguments(self) -> Arguments:
        return Arguments(self._original)

    @functools.cached_property
    def uncompiled(self) -> Program:
        return Program("uncompiled", programs.without_jit_compile(self.trace))

    def run_as_asked(self, *args: Any) -> Any:
        """As the tf.function would, unless `jit_compile=True` refuses what graphkiln takes."""
        try:
            return (self.uncompiled.run if self._is_refused else self.trace.call_flat)(*args)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            # XLA refuses before anything has run.
            if self._is_refused or JIT_ATTRS[0] not in self.trace.cached_definition.attr:
                raise
        results = self.uncompiled.run(*args)
        self._is_refused = True
        return results

    def traits(self, signature: Signature) -> Traits:
        taped = plain("recording" if self.role == "forward" else "none")
        return self.arguments.of_call(signature) | {"tf.GradientTape": {"context": taped}}


class Router:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.calls: Counter[str] = Counter()
        self.cluster_runs = RunCounts()
        self.latest: tuple[Trace, Signature] | None = None
        self.history = History()
        self._has_refused = False
        self._hint = ""
        self._compiled: Counter[str] = Counter()
        self._compiling = threading.RLock()
        self._counting = threading.Lock()

    def anticipate(self, python_function: Callable[..., Any], arguments: Any) -> None:
        """Starts loading what this function used last time, while TensorFlow traces it."""
        # It is only a head start: whatever fails here fails again in the call, which says so.
        with contextlib.suppress(Exception):
            device, service = devices.choose(devices.scope()), self.service
            if _compat.may_compile_here() and service.wants_entries(device) and not is_disabled():
                job = device.environment()
                self._hint = hint_for(python_function, arguments, service.settings, job)
                name = devices.local_name(device, filter(None, [_compat.current_device()]))
                entries.anticipate(service.client, self._hint, job, name)

    def caller(self, trace: Trace, role: str, original: Trace) -> Caller:
        route = _Route(trace, role, original)
        fallback = Program("fallback", route.run_as_asked)

        def call(args: Sequence[Any]) -> Any:
            eagerly = tf.executing_eagerly()
            try:
                program = self._choose(route, args, eagerly)
            except Exception:
                program = fallback
                with self.service.fallback.guard():
                    raise
            if role != "backward":
                with self._counting:
                    self.calls[program.way if eagerly else "traced"] += 1
            return program.run(*args)

        return call

    def _choose(self, route: _Route, args: Sequence[Any], eagerly: bool) -> Program:
        if not eagerly and not _compat.may_compile_here():
            return Program("traced", route.trace.call_flat)
        signature = route.inputs.signature(args)
        program = route.known.get(signature) or self._add(route, signature, args)
        if eagerly and program.sizes and not route.inputs.is_seeded:
            program = self._within_bound(program, route, args)
        if route.role != "backward":
            self.latest = route.trace, program.signature or signature
        return program

    def _add(self, route: _Route, signature: Signature, args: Sequence[Any]) -> Program:
        if is_disabled():
            return Program("disabled", route.trace.call_flat)
        with self._compiling:
            if signature not in route.known:
                if not self._claim(route.role):
                    if self._is_first_refusal(route):
                        self.history.note_call(route.traits(signature), compiled=False)
                    return route.uncompiled
                placed = route.inputs.with_variables(signature, args)
                route.known[signature] = self._compile(route, placed)
                route.known[signature].signature = placed
                if route.role != "backward":
                    self.history.note_call(route.traits(signature))
            return route.known[signature]

    def _compile(self, route: _Route, signature: Signature) -> Program:
        hint, self._hint = self._hint, ""
        # A gradient's shapes follow from those of its forward half, which are noted.
        history = History() if route.role == "backward" else self.history
        with self.service.fallback.guard():
            try:
                ledger = Ledger(self.cluster_runs, history, route.arguments.by_feed(route.trace))
                program = programs.load(self.service, route.trace, signature, hint, ledger)
                return program or Program("uncompiled", route.uncompiled.run)
            except Exception:
                if not self.service.settings.fallback:
                    self._compiled[route.role] -= 1  # It raises, so the shape may be tried again.
                raise
        return Program("fallback", route.run_as_asked)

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
        return route.uncompiled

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
