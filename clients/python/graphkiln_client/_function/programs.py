"""Makes a library of functions callable in a trace's place."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from graphkiln_client import _background, _compat
from graphkiln_client._compat import Trace
from graphkiln_client._function import request
from graphkiln_client._function.arguments import Traits
from graphkiln_client._function.chooser import Chooser
from graphkiln_client._routes.sequences import Sequences
from graphkiln_client._runtime import function_defs
from graphkiln_client._runtime.function_defs import Functions


@dataclass
class Program:
    way: str
    """How its calls are counted."""
    run: Callable[..., Any]
    sizes: tuple[int, ...] = ()
    """The arguments whose values XlaLaunch compiles in."""
    seen: dict[tuple[bytes, ...], Traits] = field(default_factory=dict)
    """The values that they have had."""
    choosers: Sequence[Chooser] = ()
    sequences: Sequences | None = None
    build: str = ""
    """Of the service that compiled it."""

    @property
    def is_specializing(self) -> bool:
        return any(each.is_busy for each in self.choosers)

    @property
    def specializations(self) -> int:
        return sum(each.admitted for each in self.choosers)


@dataclass
class Rewritten:
    """The service's answer, with its executables loaded."""

    functions: Functions
    way: str
    build: str = ""
    compile_seconds: float = 0.0
    was_cached: bool = True
    needs_optimizer: bool = True
    sizes: tuple[int, ...] = ()
    choosers: Sequence[Chooser] = ()
    local_compiles: Sequence[Callable[[], None]] = ()
    """Of the clusters that have no entry, which would otherwise hold up their first step."""
    compilation_ids: Sequence[str] = ()

    @classmethod
    def joining(cls, functions: Functions, parts: Sequence[Self]) -> Self:
        ways = {each.way for each in parts}
        return cls(
            functions,
            next(each for each in ("launch", "artifact", "uncompiled") if each in ways),
            parts[0].build,
            sum(each.compile_seconds for each in parts),
            all(each.was_cached for each in parts),
            choosers=[chooser for each in parts for chooser in each.choosers],
            local_compiles=[compile for each in parts for compile in each.local_compiles],
            compilation_ids=[name for each in parts for name in each.compilation_ids],
        )

    def program(self, trace: Trace, sequences: Sequences | None) -> Program:
        if sequences is not None:
            sequences.share(self.functions, request.MAIN)
        with _background.inside_tensorflow():
            main = _register(self.functions, trace, self.choosers)
        if self.local_compiles and _background.is_in_an_errand():
            _background.note_delay()
            for compile in self.local_compiles:
                compile()
        run = main.call_flat if self.needs_optimizer else main.call_unoptimized
        if sequences is not None:
            run = functools.partial(_run_seeded, sequences, run)
        return Program(self.way, run, self.sizes, {}, self.choosers, sequences, self.build)


def without_jit_compile(trace: Trace, sequences: Sequences | None) -> Program:
    """Runs the trace on TensorFlow's own kernels."""
    functions = request.copied_functions(trace)
    for name in request.JIT_ATTRS:
        functions[request.MAIN].attr.pop(name, None)
    return Rewritten(functions, "uncompiled").program(trace, sequences)


def _run_seeded(sequences: Sequences, run: Callable[..., Any], *args: Any) -> Any:
    sequences.follow_the_global_seed()
    return run(*args)


def _register(functions: Functions, trace: Trace, keep: object) -> _compat.Registered:
    """Gives TensorFlow the main function, under a name of its own, and all that it calls."""
    main = function_defs.copy_of(functions[request.MAIN])
    children = [
        _compat.Registered(functions[name], trace, keep=keep)
        for name in function_defs.called_from(main, functions)
    ]
    function_defs.add({}, main, trace.name.decode())
    return _compat.Registered(main, trace, children, keep)
