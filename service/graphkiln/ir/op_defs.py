"""Op definitions, and the types that they give a node once its attributes are known."""

from collections.abc import Iterator
from typing import NamedTuple

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import attrs, limits, protos
from graphkiln.ir.attrs import Attrs
from graphkiln.ir.protos import Message
from graphkiln.specs import is_static


class Signature(NamedTuple):
    """An op or a function with its attributes filled in, and its lists of tensors spelled out."""

    attrs: Attrs
    input_dtypes: tuple[int, ...]
    input_names: tuple[str, ...]
    dtypes: tuple[int, ...]
    ports: tuple[str, ...]
    stateful: bool


class OpRegistry:
    def __init__(self, op_list: bytes) -> None:
        self._definitions = {op.name: op for op in protos.OpList.FromString(op_list).op}
        self.take_functions = {
            name
            for name, definition in self._definitions.items()
            if any("func" in attr.type for attr in definition.attr)
        }

    def __contains__(self, op: str) -> bool:
        return op in self._definitions

    def __iter__(self) -> Iterator[str]:
        return iter(self._definitions)

    def __getitem__(self, op: str) -> Message:
        return self._definitions[op]


def resolve(definition: Message, given: Attrs) -> Signature:
    """Raises InvalidInput with a clause that says what is wrong with the attributes."""
    filled = dict(given)
    if "" in given:
        raise InvalidInput("one of its attributes has no name")
    for attr in definition.attr:
        if attr.name in given:
            _check_attr(attr, protos.AttrValue.FromString(given[attr.name]))
        elif attr.HasField("default_value"):
            filled[attr.name] = protos.serialize(attr.default_value)
        else:
            raise InvalidInput(f"it lacks the attribute {quoted(attr.name)}")
    inputs = [(arg.name, dtype) for arg in definition.input_arg for dtype in _dtypes(arg, filled)]
    outputs = [
        (f"{arg.name}:{index}", dtype)
        for arg in definition.output_arg
        for index, dtype in enumerate(_dtypes(arg, filled))
    ]
    return Signature(
        attrs=filled,
        input_dtypes=tuple(dtype for _, dtype in inputs),
        input_names=tuple(name for name, _ in inputs),
        dtypes=tuple(dtype for _, dtype in outputs),
        ports=tuple(port for port, _ in outputs),
        # TensorFlow does not mark the ops that write through a reference.
        stateful=definition.is_stateful or any(arg.is_ref for arg in definition.input_arg),
    )


def _check_attr(attr: Message, value: Message) -> None:
    is_list = attr.type.startswith("list(")
    item = attr.type[5:-1] if is_list else attr.type
    wanted = attrs.SCALAR_FIELDS.get(item, item)
    fits = value.WhichOneof("value") in (("list", None) if is_list else (wanted,))
    if not fits or any(field.name != wanted for field, _ in value.list.ListFields()):
        raise InvalidInput(f"its attribute {quoted(attr.name)} is not of type {attr.type}")
    if attr.type in ("shape", "list(shape)", "tensor"):
        for shape in (value.shape, value.tensor.tensor_shape, *value.list.shape):
            limits.check_shape(attrs.shape_from_proto(shape), f"its attribute {quoted(attr.name)}")
    if attr.type == "tensor" and not is_static(attrs.shape_from_proto(value.tensor.tensor_shape)):
        raise InvalidInput(f"the tensor in its attribute {quoted(attr.name)} has an unknown size")
    allowed = attr.allowed_values.list.type
    if attr.type == "type" and allowed and value.type not in allowed:
        raise InvalidInput(
            f"its attribute {quoted(attr.name)} is {dtypes.name(value.type)}, but the op takes "
            + ", ".join(map(dtypes.name, allowed))
        )
    if attr.type == "int" and attr.has_minimum and value.i < attr.minimum:
        raise InvalidInput(f"its attribute {quoted(attr.name)} is less than {attr.minimum}")


def _dtypes(arg: Message, filled: Attrs) -> list[int]:
    try:
        if arg.type_list_attr:
            listed = [int(dtype) for dtype in attrs.decode(filled[arg.type_list_attr])]
        else:
            count = int(attrs.decode(filled[arg.number_attr])) if arg.number_attr else 1
            if not 0 <= count <= limits.LONGEST_LIST:
                raise InvalidInput(
                    f"{quoted(arg.name)} is a list of {count} tensors, and a list has at most "
                    f"{limits.LONGEST_LIST:,}"
                )
            listed = [int(attrs.decode(filled[arg.type_attr])) if arg.type_attr else arg.type]
            listed *= count
    except (KeyError, TypeError, ValueError):
        raise InvalidInput(f"no attribute gives the type of {quoted(arg.name)}") from None
    return [dtypes.as_ref(dtype) for dtype in listed] if arg.is_ref else listed
