"""Decides how each call of a function runs, and counts the calls."""

import hashlib
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from graphkiln_client._errors import KilnError
from graphkiln_client._training import devices, hooks, programs
from graphkiln_client._training.hooks import Caller, Trace
from graphkiln_client._training.programs import Program
from graphkiln_client._training.request import Inputs, Signature
from graphkiln_client._training.service import Service
from graphkiln_client._training.settings import Settings, is_disabled
from graphkiln_client._training.site import Site


class Router:
    def __init__(self, service: Service, name: str) -> None:
        self.service = service
        self.calls: Counter[str] = Counter()
        self.cluster_runs: Counter[str] = Counter()
        self.latest: tuple[Trace, Signature] | None = None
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
                self._hint = _hint(python_function, arguments, self.service.settings, site)
                site.executables.anticipate(self._hint)

    def caller(self, trace: Trace, role: str) -> Caller:
        inputs: Inputs | None = None
        known: dict[Hashable, Program] = {}

        def call(args: Sequence[Any]) -> Any:
            nonlocal inputs
            eagerly = tf.executing_eagerly()
            if not eagerly and not hooks.may_compile_here():
                program = Program("traced", trace.call_flat)
            else:
                inputs = inputs or Inputs(trace)
                signature = inputs.signature(args)
                program = known.get(signature) or self._add(trace, role, inputs, known, args)
                if eagerly and program.sizes and not inputs.is_seeded:
                    program = self._within_bound(program, trace, role, args)
                if role != "backward":
                    self.latest = trace, program.signature or signature
            if role != "backward":
                self._count(self.calls, program.way if eagerly else "traced")
            return program.run(*args)

        return call

    def _add(
        self,
        trace: Trace,
        role: str,
        inputs: Inputs,
        known: dict[Hashable, Program],
        args: Sequence[Any],
    ) -> Program:
        signature = inputs.signature(args)
        if is_disabled():
            return Program("disabled", trace.call_flat)
        with self._compiling:
            if signature not in known:
                if not self._claim(role):
                    return Program("uncompiled", trace.call_flat)
                placed = inputs.with_variables(signature, args)
                known[signature] = self._compile(trace, role, placed)
                known[signature].signature = placed
            return known[signature]

    def _compile(self, trace: Trace, role: str, signature: Signature) -> Program:
        hint, self._hint = self._hint, ""
        try:
            return programs.load(
                self.service,
                self._name,
                trace,
                signature,
                hint,
                lambda way: self._count(self.cluster_runs, way),
            )
        except KilnError as error:
            if not self.service.settings.fallback:
                self._compiled[role] -= 1  # this raises, so the shape may be tried again
            self.service.fall_back(self._name, error)
            return Program("fallback", trace.call_flat)

    def _within_bound(
        self, program: Program, trace: Trace, role: str, args: Sequence[Any]
    ) -> Program:
        """XlaLaunch compiles again for each value of a fed size, so those count as shapes."""
        values = tuple(args[position].numpy().tobytes() for position in program.sizes)
        with self._compiling:
            if values in program.seen or not program.seen or self._claim(role):
                program.seen.add(values)
                return program
        return Program("uncompiled", trace.call_flat)

    def _claim(self, role: str) -> bool:
        if self._compiled[role] >= self.service.settings.max_shapes:
            return False
        self._compiled[role] += 1
        return True

    def _count(self, counter: Counter[str], way: str) -> None:
        with self._counting:
            counter[way] += 1


def _hint(
    python_function: Callable[..., Any], arguments: Any, settings: Settings, site: Site
) -> str:
    """A name for this function that the next run of the job will arrive at before it traces."""
    owner = getattr(python_function, "__self__", None)
    code = getattr(python_function, "__code__", None)
    leaves = tf.nest.flatten([arguments, getattr(owner, "weights", None)])
    parts = [
        Path(sys.argv[0]).name if sys.argv else "",
        getattr(python_function, "__qualname__", ""),
        code and code.co_code,
        [f"{getattr(each, 'dtype', '')}{getattr(each, 'shape', '')}" for each in leaves],
        (settings.policy, settings.semantics, site.job.jaxlib, site.job.cpu, site.job.gpu),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()
