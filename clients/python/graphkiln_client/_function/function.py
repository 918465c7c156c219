"""`kiln.function`: a tf.function whose traces run as the service compiles them."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any, overload

import tensorflow as tf

from graphkiln_client._function import plain
from graphkiln_client._function.fallback import Fallback
from graphkiln_client._function.settings import Settings, is_disabled
from graphkiln_client._function.types import KilnFunction
from graphkiln_client._transport.endpoint import CaFile

_tf_function = tf.function
"""Before `install` replaces it."""


@overload
def function(
    func: Callable[..., Any],
    input_signature: Any = ...,
    *,
    server: str | None = ...,
    runtime: str | None = ...,
    fallback: bool = ...,
    wait: bool = ...,
    policy: str = ...,
    semantics: str | None = ...,
    max_shapes: int = ...,
    timeout: float = ...,
    token: str | None = ...,
    ca: CaFile | None = ...,
    tls: bool | None = ...,
    **tf_options: Any,
) -> KilnFunction: ...
@overload
def function(
    func: None = ...,
    input_signature: Any = ...,
    *,
    server: str | None = ...,
    runtime: str | None = ...,
    fallback: bool = ...,
    wait: bool = ...,
    policy: str = ...,
    semantics: str | None = ...,
    max_shapes: int = ...,
    timeout: float = ...,
    token: str | None = ...,
    ca: CaFile | None = ...,
    tls: bool | None = ...,
    **tf_options: Any,
) -> Callable[[Callable[..., Any]], KilnFunction]: ...
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Any = None,
    *,
    server: str | None = None,
    runtime: str | None = None,
    fallback: bool = True,
    wait: bool = False,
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
        runtime: `artifact` loads the service's executables, and is the default. `launch` has
            TensorFlow compile the clusters here.
        fallback: Whether a failure of graphkiln's warns and runs plain TensorFlow, or raises.
        wait: Whether a call waits for its executable, or runs plain TensorFlow meanwhile. It also
            waits with `fallback=False`, and under XLA's semantics.
        policy: `fast` times the job's steps and keeps the fastest route. `all` compiles whatever
            it safely can, and always uses it.
        semantics: `tensorflow` keeps TensorFlow's checks and random numbers. `xla` means what
            `jit_compile=True` means, and is the default if that is passed.
        max_shapes: How many input shapes to compile for. The most used ones are chosen.
        timeout: How many seconds a call may wait for one compilation, which then goes on.
        token: A bearer token; by default GRAPHKILN_TOKEN.
        ca: The PEM file of the service's authority, which turns TLS on; by default GRAPHKILN_CA.
        tls: Whether to use TLS even with no `ca`; by default GRAPHKILN_TLS.
    """
    settings = Settings(
        server, runtime, fallback, policy, semantics, max_shapes, timeout, token, ca, tls, wait
    )

    def decorate(target: Callable[..., Any]) -> Any:
        return wrap(target, settings, input_signature=input_signature, **tf_options)

    return decorate if func is None else decorate(func)


def wrap(target: Callable[..., Any], settings: Settings, **tf_options: Any) -> Any:
    if isinstance(target, tf.types.experimental.PolymorphicFunction):
        # If its options cannot be read, it keeps them by being called as it is.
        with contextlib.suppress(ImportError, AttributeError):
            from graphkiln_client import _compat

            given = {name: value for name, value in tf_options.items() if value is not None}
            tf_options, target = _compat.options_of(target) | given, target.python_function
    # It also refuses bad options in TensorFlow's own words.
    asked = _tf_function(target, **tf_options)
    settings = settings.for_jit_compile(bool(tf_options.get("jit_compile")))
    if is_disabled():
        return plain.equipped(asked, settings, "disabled")
    fallback = Fallback(asked.name, settings)
    with fallback.guard():
        from graphkiln_client._function import compiled

        return compiled.like(asked, settings)
    return plain.equipped(asked, settings, "fallback")


def take_over_enclosing(made: Any) -> None:
    """For a function whose caller cannot see the plain tf.function that will call it."""
    if router := getattr(made, "_router", None):
        router.counts_enclosing_calls, router.stays_out_of_graphs = True, False


def import_ahead() -> None:
    """So that a first call need not. Whatever fails here fails again in `wrap`, which says so."""
    with contextlib.suppress(Exception):
        importlib.import_module("graphkiln_client._function.compiled")
