"""Remembers which trace a call of plain tensors leads to, which tf.function works out each time."""

from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from graphkiln_client import _compat

_MOST_REMEMBERED = 64
_OPAQUE = (tf.resource, tf.variant)

Shortcut = Callable[[list[Any]], Any]


def describe(args: tuple[Any, ...]) -> tuple[Hashable | None, list[Any]]:
    """Returns a key that settles the trace, and the flat tensors; or no key, if this cannot."""
    tensors: list[Any] = []
    structure = _structure(args, tensors)
    context = None if structure is None else _compat.call_context()
    return None if context is None else (structure, context), tensors


def _structure(value: Any, tensors: list[Any]) -> Hashable | None:
    kind = type(value)
    if kind is _compat.EagerTensor:
        tensors.append(value)
        dtype = value.dtype
        return None if dtype in _OPAQUE else (dtype, _compat.shape_of(value))
    if value is None:
        return "none"
    if kind is dict and all(type(name) is str for name in value):
        names, parts = tuple(value), [_structure(value[name], tensors) for name in sorted(value)]
    elif kind is tuple or kind is list:
        names, parts = (), [_structure(each, tensors) for each in value]
    else:
        return None
    return None if None in parts else (kind.__name__, names, tuple(parts))


class Shortcuts(dict[Hashable, Shortcut | None]):
    def learn(
        self, key: Hashable, function: _compat.Function, args: tuple[Any, ...], tensors: list[Any]
    ) -> None:
        """Call it after TensorFlow has run these arguments."""
        if len(self) >= _MOST_REMEMBERED or len(set(map(id, tensors))) < len(tensors):
            return
        self[key] = None
        concrete, passed = function.settled_call(args) or (None, [])
        if concrete is not None and list(map(id, passed)) == list(map(id, tensors)):
            self[key] = _compat.direct_call(concrete)
