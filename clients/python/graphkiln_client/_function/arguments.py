"""A trace's arguments under the names that the user gave them, described as text."""

import reprlib
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._compat import Trace
from graphkiln_client._function import request
from graphkiln_client._runtime import specs

_MOST_ELEMENTS_SHOWN = 16
_shortener = reprlib.Repr()
_shortener.maxother = 80


class Trait(NamedTuple):
    shown: str
    identity: Hashable
    """Differs when the compiler sees a difference, even one that is too long to show."""


Traits = dict[str, dict[str, Trait]]
"""By argument, then by the kind of change that a difference is. They refer to no tensor."""


def plain(text: str) -> Trait:
    return Trait(text, text)


def shape_trait(shape: specs.Shape) -> Trait:
    return plain(specs.dimensions(shape) or "unknown")


def value_trait(content: bytes, dtype: Any, shape: specs.Shape) -> Trait:
    value = np.frombuffer(content, dtype.as_numpy_dtype)
    value = value.reshape(()) if value.size == 1 and not shape else value
    shown = np.array2string(value, 1 << 10, separator=", ", threshold=_MOST_ELEMENTS_SHOWN)
    return Trait(shown, content)


class Arguments:
    def __init__(self, trace: Trace) -> None:
        self._names: list[str] = []
        """By position among the trace's flat inputs."""
        self._traits: Traits = {}
        self._variables: dict[int, str] = {}
        for parameter in _compat.parameters(trace):
            for name, kind in _parts(*parameter):
                self._traits[name] = dict(_traits_of(kind))
                self._number(name, kind.flatten() if _members(kind) is None else [])
        variables = _compat.variable_names(trace)
        for captured in trace.graph.external_captures:
            self._names.append(f"the captured {variables.get(id(captured), 'tensor')}")

    def of_call(self, signature: request.Signature) -> Traits:
        traits = {name: dict(each) for name, each in self._traits.items()}
        for position, shape in signature.shapes:
            traits.setdefault(self._name(position), {})["shape"] = shape_trait(shape)
        for group in signature.aliases:
            passed = traits.setdefault(self._name(group[0]), {})
            passed["aliasing"] = plain(f"the same variable as {self._name(group[-1])}")
        traits["tf.device"] = {"context": plain(signature.scope or "none")}
        return traits

    def of_values(self, tensors: dict[int, Any]) -> Traits:
        """For tensors, by position, whose values are compiled in."""
        return {
            self._name(position): {
                "value": value_trait(each.numpy().tobytes(), each.dtype, _compat.shape_of(each))
            }
            for position, each in tensors.items()
        }

    def by_feed(self, trace: Trace) -> dict[str, str]:
        """The user's name for each of the inputs of a trace's FunctionDef."""
        inputs = trace.cached_definition.signature.input_arg
        return {each.name: self._name(position) for position, each in enumerate(inputs)}

    def _name(self, position: int) -> str:
        return self._names[position] if position < len(self._names) else f"input {position}"

    def _number(self, name: str, tensors: list[Any]) -> None:
        """TensorFlow passes a variable once, however many arguments hold it."""
        for index, tensor in enumerate(tensors):
            own = name if len(tensors) == 1 else f"{name} (component {index})"
            alias = _compat.alias_id(tensor)
            first = own if alias is None else self._variables.setdefault(alias, own)
            if first == own:
                self._names.append(own)
            if getattr(tensor, "dtype", None) == tf.resource:
                held = "a variable of its own" if first == own else f"the same variable as {first}"
                self._traits[name]["aliasing"] = plain(held)


def _parts(name: str, kind: Any) -> Iterator[tuple[str, Any]]:
    """A nested argument and all that is in it, in the order of its flat tensors."""
    yield name, kind
    for suffix, member in _members(kind) or ():
        yield from _parts(name + suffix, member)


def _members(kind: Any) -> list[tuple[str, Any]] | None:
    match kind:
        case _compat.trace_types.Tuple():
            return [(f"[{index}]", each) for index, each in enumerate(kind.components)]
        case _compat.trace_types.List():
            return _members(kind.components_tuple)
        case _compat.trace_types.Dict():
            return [(f"[{key!r}]", kind.mapping[key]) for key in sorted(kind.mapping)]
        case _compat.trace_types.NamedTuple():
            fields = (f".{name}" for name in kind.attribute_names)
            return list(zip(fields, kind.attributes.components, strict=True))
        case _compat.trace_types.Attrs():
            return _members(kind.named_attributes)
    return None


def _traits_of(kind: Any) -> Iterator[tuple[str, Trait]]:
    if isinstance(kind, _compat.trace_types.Literal):
        shown = _brief(kind.value)
        yield "constant", Trait(shown, (shown, hash(kind)))
    elif isinstance(kind, _compat.trace_types.Weakref):
        yield "constant", Trait(_brief(_compat.referent(kind)), hash(kind))
    elif _members(kind) is not None:
        named = getattr(kind, "named_attributes", kind)
        yield "type", plain(getattr(named, "type_name", type(kind).__name__.lower()))
    elif isinstance(getattr(kind, "shape", None), tf.TensorShape) and hasattr(kind, "dtype"):
        yield "type", plain(type(kind).__name__.removesuffix("Spec"))
        yield "dtype", plain(kind.dtype.name)
        yield "shape", shape_trait(None if kind.shape.rank is None else (*kind.shape,))
    else:
        # Datasets of different shapes have one hash, so the types themselves are compared too.
        yield "type", Trait(_brief(kind), (hash(kind), kind))


def _brief(value: object) -> str:
    """Not `Repr.repr`, which takes any class called `array` or `deque` for Python's, and raises."""
    return _shortener.repr_instance(value, 0)
