"""The tf.function that `kiln.function` returns.

TensorFlow still traces, creates variables, binds arguments and records gradients. Only the last
step, calling the traced function on flat tensors, is replaced.
"""

import contextlib
from collections import Counter
from typing import Any

import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._explain.explanation import Explanation
from graphkiln_client._function import explaining, rehearsal, shortcuts
from graphkiln_client._function.router import Router
from graphkiln_client._function.service import Service
from graphkiln_client._function.settings import Settings


def like(plain: Any, settings: Settings) -> "Function":
    """With the Python function and the options of a tf.function."""
    made = Function(plain.python_function, plain.name, **_compat.options_of(plain))
    made._attach(Router(Service(plain.name, settings)))
    decorate = tf.__internal__.decorator.make_decorator
    decorated: Function = decorate(plain.python_function, made, "tf.function")
    return decorated


class Function(_compat.Function):
    """It is a KilnFunction."""

    _router: Router

    @property
    def calls(self) -> Counter[str]:
        return self._router.tally.totals().calls

    @property
    def cluster_runs(self) -> Counter[str]:
        return self._router.cluster_runs.read()

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        router = self._router
        if args or kwargs or router.latest is None:
            trace = _compat.trace_of(self.get_concrete_function(*args, **kwargs))
            return explaining.of_trace(router, trace)
        return explaining.of_call(router, *router.latest)

    def precompile(
        self, /, *args: Any, machine: rehearsal.MachineFile | None = None, **kwargs: Any
    ) -> None:
        with rehearsal.rehearsing(machine):
            args, kwargs = rehearsal.examples_of((args, kwargs))
            self.get_concrete_function(*args, **kwargs)(*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            key, tensors = (None, []) if kwargs else shortcuts.describe(args)
        except Exception:
            key, tensors = None, []  # TensorFlow's own way is only slower.
        if shortcut := self._shortcuts.get(key):
            return shortcut(tensors)
        if self.has_jit_compile and not tf.executing_eagerly():
            return self.call_outside_xla(*args, **kwargs)
        # A first call may take a trace of its own, to initialize variables.
        learning = key is not None and key not in self._shortcuts and self.has_traced
        result = super().__call__(*args, **kwargs)
        if learning:
            with contextlib.suppress(Exception):
                self._shortcuts.learn(key, self, args, tensors)
        return result

    def __get__(self, instance: Any, owner: Any) -> Any:
        bound = super().__get__(instance, owner)
        if isinstance(bound, Function) and "_router" not in vars(bound):
            bound._attach(Router(self._router.service))
        return bound

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_shortcuts"]
        return state | {"_router": self._router.service.settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        settings = state["_router"]
        super().__setstate__(state)
        self._attach(Router(Service(self.name, settings)))

    def before_first_trace(self, arguments: Any) -> None:
        self._router.anticipate(self.python_function, arguments)

    def after_trace(self, concrete: Any) -> None:
        self._shortcuts.clear()  # The new trace may suit their calls better.
        guard = self._router.service.fallback.guard
        with guard():
            _compat.route(concrete, self._router.caller, guard)

    def after_clone(self, clone: Any) -> None:
        clone._attach(self._router)

    def _attach(self, router: Router) -> None:
        self._router = router
        self._shortcuts = shortcuts.Shortcuts()
