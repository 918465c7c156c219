"""A FunctionDef's signature: the specs that it was traced with, and TensorFlow's names in it."""

import re
from collections.abc import Iterable

from graphkiln import dtypes
from graphkiln.ir import attrs
from graphkiln.ir.protos import Message
from graphkiln.specs import Spec


def traced_specs(function: Message) -> list[Spec]:
    return [_traced(function, position) for position in range(len(function.signature.input_arg))]


def _traced(function: Message, position: int) -> Spec:
    arg = function.signature.input_arg[position]
    if arg.type == dtypes.RESOURCE and len(arg.handle_data) == 1:
        held = arg.handle_data[0]
        return Spec(held.dtype, attrs.shape_from_proto(held.shape), is_variable=True)
    shapes = []
    if position in function.arg_attr and "_output_shapes" in function.arg_attr[position].attr:
        shapes = function.arg_attr[position].attr["_output_shapes"].list.shape
    elif "_input_shapes" in function.attr:
        shapes = function.attr["_input_shapes"].list.shape[position : position + 1]
    return Spec(arg.type, attrs.shape_from_proto(shapes[0]) if shapes else None)


class SignatureNames:
    """Claim results first, then arguments, then the body's nodes."""

    def __init__(self) -> None:
        self._next_suffix: dict[str, int] = {}

    def normalised(self, names: Iterable[str]) -> list[str]:
        plain = (re.sub("[^a-z0-9]", "_", name.lower()) for name in names)
        return [self.unique(re.sub("^[^a-z]*", "", name) or "unknown") for name in plain]

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._next_suffix:
            name = f"{wanted}_{self._next_suffix[wanted]}"
            self._next_suffix[wanted] += 1
        self._next_suffix[name] = 0
        return name
