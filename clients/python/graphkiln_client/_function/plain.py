"""The very tf.function that was asked for, with the attributes that a kiln function adds."""

import contextlib
import functools
from collections import Counter
from typing import Any

import tensorflow as tf

from graphkiln_client._errors import KilnError
from graphkiln_client._explain.explanation import Explanation
from graphkiln_client._function.settings import Settings


def equipped(function: Any, settings: Settings, way: str) -> Any:
    """`way` is what its calls count as. Partials, unlike closures, can be copied and pickled."""
    function.calls, function.cluster_runs = Counter(), Counter()
    function.explain = functools.partial(_explain, function, settings)
    function.precompile = functools.partial(_precompile, way)
    with contextlib.suppress(ImportError, AttributeError):
        from graphkiln_client import _compat

        count = functools.partial(_count, function, way)
        _compat.watch_plain(
            function, count, functools.partial(equipped, settings=settings, way=way)
        )
    return function


def _count(function: Any, way: str) -> None:
    function.calls[way if tf.executing_eagerly() else "traced"] += 1


def _precompile(way: str, /, *args: Any, **kwargs: Any) -> None:
    if way != "disabled":
        raise KilnError("The client does not work with this TensorFlow.", "FAILED_PRECONDITION")


def _explain(function: Any, settings: Settings, /, *args: Any, **kwargs: Any) -> Explanation:
    from graphkiln_client import _compat
    from graphkiln_client._function.service import Service

    traced = [] if args or kwargs else _compat.traced_so_far(function)
    concrete = traced[-1] if traced else function.get_concrete_function(*args, **kwargs)
    return Explanation(Service(function.name, settings).report(_compat.trace_of(concrete)))
