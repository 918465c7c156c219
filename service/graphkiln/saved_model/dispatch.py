"""Writes a function that chooses among others by the shapes of its arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphkiln import dtypes
from graphkiln.ir import attrs, protos
from graphkiln.ir.protos import Message
from graphkiln.ir.values import Value

_SHAPES = "_input_shapes"

Shapes = Mapping[int, Sequence[int]]
"""By the argument's position."""


def by_shapes(name: str, choices: Mapping[str, Shapes], otherwise: Message) -> Message:
    """It has the signature of `otherwise`, as each of the functions named in `choices` does."""
    function = protos.FunctionDef(signature=otherwise.signature)
    if _SHAPES in otherwise.attr:
        function.attr[_SHAPES].CopyFrom(otherwise.attr[_SHAPES])
    function.arg_attr.MergeFrom(otherwise.arg_attr)
    signature = function.signature
    signature.name, signature.is_stateful = name, True
    writer = _Writer(function)
    index = writer.const(len(choices))
    for position, shapes in enumerate(choices.values()):
        fits = writer.have_shapes(shapes)
        index = writer.op("SelectV2", [fits, writer.const(position), index], T=dtypes.INT32)
    case = writer.node(
        "Case",
        [index, *(each.name for each in signature.input_arg)],
        Tin=[each.type for each in signature.input_arg],
        Tout=[each.type for each in signature.output_arg],
        _lower_using_switch_merge=True,
    )
    for each in (*choices, otherwise.signature.name):
        case.attr["branches"].list.func.add(name=each)
    for port, result in enumerate(signature.output_arg):
        function.ret[result.name] = f"{case.name}:output:{port}"
    signature.control_output[:] = [case.name]
    function.control_ret[case.name] = case.name
    return function


class _Writer:
    def __init__(self, function: Message) -> None:
        self._function = function

    def node(self, op: str, inputs: Sequence[str], **given: Any) -> Message:
        nodes = self._function.node_def
        node = nodes.add(name=f"by_shapes/{op}_{len(nodes)}", op=op, input=inputs)
        for key, value in given.items():
            kind = {bool: "bool", list: "list(type)", int: "int" if key == "N" else "type"}
            node.attr[key].ParseFromString(attrs.encode(kind[type(value)], value))
        return node

    def op(self, op: str, inputs: Sequence[str], result: str = "output", **given: Any) -> str:
        return f"{self.node(op, inputs, **given).name}:{result}:0"

    def const(self, value: int | list[int]) -> str:
        node = self.node("Const", [])
        for key, encoded in attrs.constant(Value.of(value, dtypes.INT32)).items():
            node.attr[key].ParseFromString(encoded)
        return f"{node.name}:output:0"

    def have_shapes(self, shapes: Shapes) -> str:
        """Compares them as one vector, with -1 before and after each so that no other matches."""
        end, args = self.const([-1]), self._function.signature.input_arg
        parts, wanted = [end], [-1]
        for position, shape in shapes.items():
            parts += [self.op("Shape", [args[position].name], T=args[position].type), end]
            wanted += [*shape, -1]
        found = self.op("ConcatV2", [*parts, self.const(0)], N=len(parts), T=dtypes.INT32)
        compared = [found, self.const(wanted)]
        equal = self.op("Equal", compared, "z", T=dtypes.INT32, incompatible_shape_error=False)
        flat = self.op("Reshape", [equal, end], T=dtypes.BOOL)
        return self.op("All", [flat, self.const(0)])
