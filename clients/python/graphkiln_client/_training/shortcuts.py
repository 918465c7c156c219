"""Remembers which trace a call of plain tensors leads to.

tf.function works that out anew on each call, which takes about as long as crossing to jaxlib.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from tensorflow.python.eager import context, record
from tensorflow.python.eager.polymorphic_function import (
    eager_function_run,
    function_context,
    tracing_compilation,
)
from tensorflow.python.framework import dtypes, ops

_MOST_REMEMBERED = 64


class Shortcut(NamedTuple):
    concrete: Any
    captured: list[Any] | None
    """None if some are looked up on each call, as a summary writer is."""

    def run(self, tensors: list[Any]) -> Any:
        captured = self.concrete.captured_inputs if self.captured is None else self.captured
        return self.concrete._inference_function.call_preflattened(tensors + captured)


def describe(args: tuple[Any, ...]) -> tuple[Hashable | None, list[Any]]:
    """Returns a key that settles the trace, and the flat tensors; or no key, if this cannot."""
    tensors: list[Any] = []
    if (
        not context.executing_eagerly()
        or record.could_possibly_record()
        or eager_function_run.functions_run_eagerly()
    ):
        return None, tensors
    structure = _structure(args, tensors)
    return structure and (structure, function_context.make_function_context()), tensors


def _structure(value: Any, tensors: list[Any]) -> Hashable | None:
    kind = type(value)
    if kind is ops.EagerTensor:
        tensors.append(value)
        opaque = value.dtype in (dtypes.resource, dtypes.variant)
        return None if opaque else (value._datatype_enum(), value._shape_tuple())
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
    def learn(self, key: Hashable, args: tuple[Any, ...], tensors: list[Any], options: Any) -> None:
        """Call it after TensorFlow has run these arguments, with the options of its later calls."""
        if len(self) >= _MOST_REMEMBERED or len(set(map(id, tensors))) < len(tensors):
            return
        self[key] = None
        if options.function_captures.by_ref_external:
            return  # their types are part of the choice of a trace
        bound = options.polymorphic_type.bind_with_defaults(args, {}, options.default_values)
        concrete = tracing_compilation.trace_function(bound.args, bound.kwargs, options)
        traced = concrete.function_type
        passed = traced.unpack_inputs(traced.bind(*bound.args, **bound.kwargs))
        if list(map(id, passed)) == list(map(id, tensors)):
            deferred = any(map(callable, concrete._captured_inputs))
            self[key] = Shortcut(concrete, None if deferred else concrete.captured_inputs)
