"""`kiln.function`: a tf.function whose traces run as the service compiles them.

TensorFlow still traces, creates variables, binds arguments and records gradients. Only the last
step, calling the traced function on flat tensors, is replaced.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.core.function.polymorphism import function_cache
from tensorflow.python.eager.polymorphic_function import polymorphic_function

from graphkiln_client._endpoint import CaFile
from graphkiln_client._explain.explanation import Explanation
from graphkiln_client._training import hooks, shortcuts
from graphkiln_client._training.report import report_of
from graphkiln_client._training.router import Router
from graphkiln_client._training.service import Service
from graphkiln_client._training.settings import Settings


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Any = None,
    *,
    server: str | None = None,
    runtime: str | None = None,
    fallback: bool = True,
    policy: str = "fast",
    semantics: str | None = None,
    max_shapes: int = Settings.max_shapes,
    timeout: float = Settings.timeout,
    token: str | None = None,
    ca: CaFile | None = None,
    tls: bool | None = None,
    **tf_options: Any,
) -> Any:
    """Stands where `tf.function` stood, as a decorator or a call, and takes its options too.

    Args:
        server: The service's gRPC address; by default GRAPHKILN_SERVER, or 127.0.0.1:8081.
        runtime: `artifact` loads the service's executables, and `launch` has TensorFlow compile
            the clusters here. By default it is `launch`.
        fallback: Whether to warn and run plain TensorFlow if the service fails, or to raise.
        policy: `fast` compiles what is likely to gain, and `all` whatever it safely can.
        semantics: `tensorflow` keeps TensorFlow's checks and random numbers. `xla` means what
            `jit_compile=True` means, and is the default if that is passed.
        max_shapes: How many input shapes to compile for. Later ones run uncompiled.
        timeout: How many seconds to wait for one compilation.
        token: A bearer token; by default GRAPHKILN_TOKEN.
        ca: The PEM file of the service's authority, which turns TLS on; by default GRAPHKILN_CA.
        tls: Whether to use TLS even with no `ca`; by default GRAPHKILN_TLS.
    """
    semantics = semantics or ("xla" if tf_options.get("jit_compile") else "tensorflow")
    tf_options.pop("jit_compile", None)
    settings = Settings(
        server, runtime, fallback, policy, semantics, max_shapes, timeout, token, ca, tls
    )

    def decorate(target: Callable[..., Any]) -> Any:
        return wrap(target, Service(settings), input_signature=input_signature, **tf_options)

    return decorate if func is None else decorate(func)


def wrap(target: Callable[..., Any], service: Service, **tf_options: Any) -> Any:
    if isinstance(target, polymorphic_function.Function):
        tf_options["input_signature"] = tf_options.get("input_signature") or target.input_signature
        target = target.python_function
    made = Function(target, getattr(target, "__name__", "function"), **tf_options)
    made.attach(service)
    return tf.__internal__.decorator.make_decorator(target, made, "tf.function")


class Function(polymorphic_function.Function):  # type: ignore[misc]
    """What `kiln.function` returns."""

    _router: Router | None = None

    @property
    def calls(self) -> Counter[str]:
        """How many calls ran in each way.

        `artifact` and `launch` ran compiled. `uncompiled` had nothing worth compiling, or came
        after `max_shapes`. `fallback` met a failure, and `disabled` met GRAPHKILN_DISABLE.
        `traced` became part of another function's graph, whose calls are not counted.
        """
        return Counter(self._routing.calls)

    @property
    def cluster_runs(self) -> Counter[str]:
        """On the artifact runtime, cluster runs by way: `artifact`, `launch` or `uncompiled`."""
        return Counter(self._routing.cluster_runs)

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        """The report for these arguments or the latest call, and why it compiled again."""
        router = self._routing
        if args or kwargs or router.latest is None:
            trace = hooks.trace_of(self.get_concrete_function(*args, **kwargs))
            report = report_of(router.service, self._name, trace)
        else:
            report = report_of(router.service, self._name, *router.latest)
        recompiles, forgotten = router.history.kept()
        return Explanation(report, recompiles=recompiles, forgotten_recompile_count=forgotten)

    def attach(self, service: Service, router: Router | None = None) -> None:
        self._router = router or Router(service, self._name)
        self._function_cache = _RoutingCache(self._router)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        key, tensors = (None, []) if kwargs else shortcuts.describe(args)
        known = self._function_cache.shortcuts
        if shortcut := known.get(key):
            return shortcut.run(tensors)
        # A first call may take a trace of its own, to initialize variables.
        learning = key is not None and key not in known and self._created_variables is not None
        result = super().__call__(*args, **kwargs)
        if learning:
            later = self._no_variable_creation_config if self._created_variables else None
            known.learn(key, args, tensors, later or self._variable_creation_config)
        return result

    @property
    def _routing(self) -> Router:
        assert self._router is not None
        return self._router

    def __get__(self, instance: Any, owner: Any) -> Any:
        bound = super().__get__(instance, owner)
        if isinstance(bound, Function) and bound._router is None:
            bound.attach(self._routing.service)
        return bound

    def _clone(self, python_function: Callable[..., Any] | None) -> "Function":
        """`tf.distribute` runs a clone that calls this function's Python once for each replica."""
        clone = Function(
            python_function or self.python_function,
            self._name,
            input_signature=self.input_signature,
            autograph=self._autograph,
            reduce_retracing=self._reduce_retracing,
        )
        clone.attach(self._routing.service, self._routing)
        return clone

    def _initialize(self, args: Any, kwds: Any, add_initializers_to: Any = None) -> None:
        self._routing.anticipate(self.python_function, (args, kwds))
        super()._initialize(args, kwds, add_initializers_to)
        if self._created_variables:
            # That trace initializes variables, and runs at most once.
            hooks.unroute(self._concrete_variable_creation_fn)

    def _generate_tracing_options(self, fn: Callable[..., Any], scope_type: Any) -> Any:
        options = super()._generate_tracing_options(fn, scope_type)
        traced = options.python_function

        @functools.wraps(traced)
        def marking(*args: Any, **kwargs: Any) -> Any:
            hooks.mark_graph_as_compiled()
            return traced(*args, **kwargs)

        return dataclasses.replace(options, python_function=marking)


class _RoutingCache(function_cache.FunctionCache):  # type: ignore[misc]
    def __init__(self, router: Router) -> None:
        super().__init__()
        self._router = router
        self.shortcuts = shortcuts.Shortcuts()

    def add(self, fn: Any, context: Any = None) -> None:
        hooks.route(fn, self._router.caller)
        super().add(fn, context)
        self.shortcuts.clear()  # the new trace may suit their calls better
