"""One trace: how it runs on TensorFlow's own kernels, and how freely its route may be chosen."""

import functools
import itertools
from typing import Any, NamedTuple

import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._compat import Trace
from graphkiln_client._function import programs, request
from graphkiln_client._function.arguments import Arguments, Traits, plain
from graphkiln_client._function.programs import Program
from graphkiln_client._function.request import JIT_ATTRS, Inputs, Signature
from graphkiln_client._function.settings import Settings
from graphkiln_client._function.subjects import Call
from graphkiln_client._routes import sequences
from graphkiln_client._routes.sequences import Draw, Immovable, Sequences
from graphkiln_client._runtime import function_defs
from graphkiln_client._runtime.function_defs import Functions

_serials = itertools.count()


class Conduct(NamedTuple):
    waits: bool
    may_change: bool
    """Whether its route may change after the first call."""
    why: str = ""
    """As a clause, why its routes are not timed. Empty if they are."""
    has_fixed_state: bool = False
    """Its kernels hold state, so all its calls have to share one function."""
    draws: tuple[Draw, ...] = ()
    """The seeded ones whose sequences its routes share."""

    @property
    def is_timed(self) -> bool:
        return not self.why


class Traced:
    def __init__(self, trace: Trace, role: str, original: Trace, settings: Settings) -> None:
        self.trace = trace
        self.role = role
        self.serial = next(_serials)
        self.has_run_plain = False
        self.enclosed_calls: dict[Signature, Call] = {}
        """Those that the graphs of plain tf.functions hold."""
        self._original = original
        self._settings = settings
        self._plain: dict[str, Program] = {}
        self._is_refused = False

    @functools.cached_property
    def conduct(self) -> Conduct:
        settings, main = self._settings, self.trace.cached_definition
        children = {each.name.decode(): each.cached_definition for each in self.trace.children}
        draws, obstacle = [], ""
        try:
            draws = sequences.draws_of(main, children)
        except Immovable as cause:
            obstacle = str(cause)
        has_state = bool(draws or obstacle)
        if why := _why_all_runs_must_agree([main, *children.values()]):
            return Conduct(True, False, why, has_state)
        if settings.semantics == "xla" or _has_doubtful_jit_functions(children):
            return Conduct(True, not has_state, "it asks for XLA's semantics", has_state)
        waits = settings.wait or not settings.fallback
        if obstacle:
            return Conduct(waits, False, f"it cannot change route: {obstacle}", True)
        why = "" if settings.policy == "fast" else f"its policy is {settings.policy}"
        return Conduct(waits, True, why, draws=tuple(draws))

    @functools.cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.trace, tells_shapes_apart=not self.conduct.has_fixed_state)

    @functools.cached_property
    def arguments(self) -> Arguments:
        return Arguments(self._original)

    @functools.cached_property
    def uncompiled(self) -> Program:
        """With kernels of its own for each place that calls it."""
        if not _must_compile(self.trace.cached_definition):
            return Program("uncompiled", self.trace.call_flat)
        return programs.without_jit_compile(self.trace, None)

    def scope(self) -> str:
        """TensorFlow has one set of kernels, and so of sequences, for each enclosing device."""
        return _compat.eager_device() if self.conduct.draws else ""

    def plain(self, scope: str) -> Program:
        """For calls from Python."""
        if not self.conduct.draws:
            return self.uncompiled
        if scope not in self._plain:
            shared = Sequences(list(self.conduct.draws))
            self._plain.setdefault(scope, programs.without_jit_compile(self.trace, shared))
        return self._plain[scope]

    def fallback(self, plain: Program | None = None) -> Program:
        """`plain` is what its calls have run so far, if it is known."""
        plain = plain or next(iter(self._plain.values()), None)
        return Program("fallback", plain.run if plain and plain.sequences else self._run_as_asked)

    def traits(self, signature: Signature) -> Traits:
        taped = plain("recording" if self.role == "forward" else "none")
        return self.arguments.of_call(signature) | {"tf.GradientTape": {"context": taped}}

    def _run_as_asked(self, *args: Any) -> Any:
        """As the tf.function would, unless `jit_compile=True` refuses what graphkiln takes."""
        try:
            return (self.uncompiled.run if self._is_refused else self.trace.call_flat)(*args)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            # XLA refuses before anything has run.
            if self._is_refused or not _must_compile(self.trace.cached_definition):
                raise
        results = self.uncompiled.run(*args)
        self._is_refused = True
        return results


def _must_compile(function: Any) -> bool:
    return JIT_ATTRS[0] in function.attr and bool(function.attr[JIT_ATTRS[0]].b)


def _has_doubtful_jit_functions(functions: Functions) -> bool:
    """Plain TensorFlow would refuse a host op in one, or draw other numbers in it."""
    marked = [name for name, each in functions.items() if _must_compile(each)]
    called = (function_defs.called_from(functions[name], functions) for name in marked)
    inside = [functions[name] for name in {*marked, *itertools.chain(*called)}]
    return any(
        "seed2" in node.attr
        or not _compat.has_xla_kernel(node.op)
        or any(each.type == tf.string.as_datatype_enum for each in node.attr.values())
        for function in inside
        for node in function.node_def
    )


def _why_all_runs_must_agree(functions: list[Any]) -> str:
    """Routes round differently, so neither the clock nor the cache may choose for these."""
    if _compat.is_op_determinism_enabled():
        return "op determinism is on"
    if _compat.is_in_a_cluster() or any(
        op.startswith("Horovod") for op in request.ops_in(functions)
    ):
        return "its replicas are in several processes"
    return ""
