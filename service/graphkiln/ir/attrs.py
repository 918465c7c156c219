"""Attribute values. The IR keeps them serialized, so that they hash, compare and share cheaply."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphkiln import dtypes
from graphkiln.ir import protos
from graphkiln.ir.protos import Message
from graphkiln.ir.values import Value
from graphkiln.specs import Shape

Attrs = Mapping[str, bytes]

SCALAR_FIELDS = {"int": "i", "float": "f", "bool": "b", "string": "s", "type": "type"}
"""The field of an AttrValue that holds each of these types. Any other has its type's name."""
_LIST_FIELDS = ("i", "type", "shape", "s", "f", "b", "func", "tensor")
_LARGEST_CACHED = 256


def from_proto(fields: Message) -> dict[str, bytes]:
    return {name: protos.serialize(fields[name]) for name in sorted(fields)}


def to_proto(attrs: Attrs, fields: Message) -> None:
    for name, value in attrs.items():
        fields[name].ParseFromString(value)


def decode(data: bytes) -> Any:
    """Gives a tuple for a list and a `Shape` for a shape; the rest stay as protobuf has them."""
    return _decode_cached(data) if len(data) <= _LARGEST_CACHED else _decode(data)


def _decode(data: bytes) -> Any:
    value = protos.AttrValue.FromString(data)
    kind = value.WhichOneof("value")
    if kind == "shape":
        return shape_from_proto(value.shape)
    if kind not in ("list", None):
        return getattr(value, kind)
    for field in _LIST_FIELDS:
        if items := getattr(value.list, field):
            return tuple(map(shape_from_proto, items) if field == "shape" else items)
    return ()


_decode_cached = functools.lru_cache(maxsize=4096)(_decode)


def encode(kind: str, value: Any) -> bytes:
    """Serializes `value` as an attribute of an OpDef's type, such as `int` or `list(type)`."""
    attr = protos.AttrValue()
    if kind.startswith("list("):
        attr.list.SetInParent()
        for item in value:
            _append(attr.list, kind[5:-1], item)
    elif kind == "shape":
        shape_to_proto(value, attr.shape)
    elif kind == "func":
        attr.func.name = value
    elif kind == "tensor":
        _tensor_to_proto(value, attr.tensor)
    else:
        setattr(attr, SCALAR_FIELDS[kind], value.encode() if isinstance(value, str) else value)
    return protos.serialize(attr)


def _append(items: Message, kind: str, item: Any) -> None:
    if kind == "shape":
        shape_to_proto(item, items.shape.add())
    elif kind == "func":
        items.func.add(name=item)
    else:
        getattr(items, SCALAR_FIELDS[kind]).append(item)


def _tensor_to_proto(value: Value | str, tensor: Message) -> None:
    if isinstance(value, str):
        tensor.dtype = dtypes.STRING
        tensor.string_val.append(value.encode())
        shape_to_proto((), tensor.tensor_shape)
    else:
        tensor.dtype = value.dtype
        tensor.tensor_content = value.content
        shape_to_proto(value.shape, tensor.tensor_shape)


def constant(value: Value | str) -> dict[str, bytes]:
    """The attributes of a Const."""
    dtype = dtypes.STRING if isinstance(value, str) else value.dtype
    return {"dtype": encode("type", dtype), "value": encode("tensor", value)}


def shape_from_proto(shape: Message) -> Shape:
    return None if shape.unknown_rank else tuple(max(each.size, -1) for each in shape.dim)


def shape_to_proto(shape: Shape, proto: Message) -> None:
    proto.SetInParent()
    if shape is None:
        proto.unknown_rank = True
    for size in shape or ():
        proto.dim.add(size=size)


def outer_functions(value: Message) -> Sequence[Message]:
    """The function references that an AttrValue holds directly."""
    return (value.func,) if value.HasField("func") else tuple(value.list.func)


def functions_in(value: Message) -> Iterator[Message]:
    """Yields each function reference in an AttrValue, those nested in references included."""
    for reference in outer_functions(value):
        yield reference
        for name in sorted(reference.attr):
            yield from functions_in(reference.attr[name])


def colocation_leader(group: bytes) -> str:
    """The node that an entry of `_class` names."""
    return group.removeprefix(b"loc:@").decode(errors="replace")
